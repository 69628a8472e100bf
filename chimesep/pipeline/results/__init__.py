"""Stages that turn hypotheses and measurements into tables, reports and other formats."""

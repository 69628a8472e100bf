"""Stages that export data for external systems and score their output."""

"""Metrics, confidence intervals, significance tests, tables and plots."""

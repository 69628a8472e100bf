"""Stages that PRESET=tuned adds."""

"""Declaring and running stages: fingerprints, the cache, workers and make's plan."""

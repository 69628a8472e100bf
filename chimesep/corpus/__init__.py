"""Corpora as lists of utterances: readers, grammars, splits, mixing and simulation.

Signals have shape (samples, channels). Times are in seconds, sample rates in Hz, and SNRs in dB.
"""

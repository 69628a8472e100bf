"""The trained models of the two papers. They operate on arrays in memory.

The first paper is Hurmalainen et al. (2012), on group-sparse convolutive NMF. The second paper is
Mysore and Smaragdis (2012), on the non-negative factorial HMM (N-FHMM).
"""

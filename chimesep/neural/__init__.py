"""Neural networks on arrays: forward and backward passes, and the optimiser."""

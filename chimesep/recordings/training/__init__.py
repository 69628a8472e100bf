"""Training of the bundled networks. Requires PyTorch."""

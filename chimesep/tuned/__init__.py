"""Methods that PRESET=tuned adds to the papers: neural networks, a beamformer and exemplars."""

"""File input and output: artefacts, audio, text and settings."""

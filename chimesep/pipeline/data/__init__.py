"""The stages that turn a corpus into manifests and features, for both papers."""

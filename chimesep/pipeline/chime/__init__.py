"""The first paper: speaker identification, enhancement and recognition in noise."""

"""Commands for users' audio files, and the stages that evaluate them."""

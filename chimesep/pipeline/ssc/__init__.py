"""The second paper: two-talker separation."""

"""`make bench`: time each optimised component against a reference, on the same threads."""

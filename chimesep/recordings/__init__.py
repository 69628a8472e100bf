"""Processing of users' recordings: speech detection, enhancement, speakers, separation, words."""

"""One file for each kind of question set."""

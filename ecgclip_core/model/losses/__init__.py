"""One file for each training loss."""

"""One file for each kind of ECG encoder."""

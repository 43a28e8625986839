"""One file for each way of showing an ECG to an encoder."""

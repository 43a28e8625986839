"""One reader for each file format. `read.read_ecg` is the way in."""

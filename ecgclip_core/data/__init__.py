"""ECG files and cohorts."""

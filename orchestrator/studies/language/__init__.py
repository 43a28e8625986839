"""Whether a language model reads the ECG."""

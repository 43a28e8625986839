"""The ECG-language study: its declaration, steps and tables."""

"""A search over an ECG-CLIP recipe's settings."""

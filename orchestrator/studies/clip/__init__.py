"""Grids of ECG-CLIP models."""

"""The explanation study: its declaration, steps and tables."""

"""The science, in NumPy and PyTorch: no Ray, no MLflow."""

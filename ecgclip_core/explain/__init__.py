"""Reports written by a multimodal model from a sheet, a classifier's output and a guide, and their evaluation."""

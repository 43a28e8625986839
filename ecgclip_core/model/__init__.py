"""The CLIP model and its parts."""

"""Vector figures, drawn with Matplotlib."""

"""From a waveform to a model's input."""

"""Language models that answer questions about an ECG, and controls that show whether they read it."""

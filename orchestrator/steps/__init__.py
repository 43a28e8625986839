"""The steps of the ECG-CLIP graph. Their code is part of their results' ids."""

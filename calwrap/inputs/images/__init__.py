"""Images: their modality, and the shifts, damage and foreign sets that only they have."""

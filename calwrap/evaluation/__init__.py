"""Score a calibrated file on clean, shifted and foreign data."""

"""Labelled rows: where they come from, how they are split, and their shifted and foreign variants."""

"""From an uncalibrated graph and labelled rows to a fitted head, and from there to the file."""

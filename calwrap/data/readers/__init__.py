"""A file for each format that rows come in."""

"""The backbone pass, its cache, and what a head makes of the cached scores."""

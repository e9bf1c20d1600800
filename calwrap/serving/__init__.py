"""Serving calibrated files: an HTTP server, and repositories for Triton."""

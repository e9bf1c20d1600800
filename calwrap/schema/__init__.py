"""What calwrap stores and returns, typed: the manifest, the results, and the errors and warnings."""

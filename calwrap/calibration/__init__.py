"""The fitting mathematics: pure functions on arrays, with no files, devices or graphs."""

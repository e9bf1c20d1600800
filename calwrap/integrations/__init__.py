"""Run a file inside other systems. Each is a thin layer over `Predictor`."""

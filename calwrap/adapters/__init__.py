"""Anything that classifies becomes an uncalibrated ONNX graph, and a note of how to feed it."""

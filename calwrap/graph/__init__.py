"""Passes over ONNX graphs. A calibrated file is prefix │ backbone │ head."""

"""From a torch network to a bare ONNX graph, which wrapping then calibrates."""

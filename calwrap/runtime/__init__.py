"""Running ONNX graphs: sessions, the Predictor, and the backbone pass with its cache."""

"""Running ONNX files: sessions and the Predictor."""

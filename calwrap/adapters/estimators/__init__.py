"""A fitted scikit-learn estimator as a graph, checked against the estimator itself.

skl2onnx changes some steps in silence, so those have converters here, and it is given the others one at a time.
"""

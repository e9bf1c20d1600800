"""Convert a fitted scikit-learn estimator into an ONNX graph, and check the graph against the estimator itself.

skl2onnx changes some steps in silence, so those have converters here, and it is given the others one at a time.

Every converter takes the same four things. `add` is the graph being built: calling it adds a node, and returns the name
of that node's output. `step` or `model` is the fitted estimator. `parts` are the tensors that hold its input columns.
`sample` is a few real rows, in the form in which they reach it.

"The file" is the calibrated ONNX model that the graph becomes part of. Where the estimator would raise an error for a
row, the graph puts out NaN, and the file abstains.

skl2onnx's own converters change missing categories, the imputer's indicator, NaN in trees and a vectoriser's words, and
its float32 arithmetic moves rows across a tree's splits. `conversion.py` compares the whole graph with the estimator,
and on a difference finds the first step that differs. A step that sets a parameter which its converter does not know is
refused.

The converters write dense nodes. `sparse_pass.py` then replaces those that read a one-hot or TF-IDF matrix with gathers
of weights (`sparse_blocks.py`) and narrower trees (`sparse_trees.py`). Last, `ensembles.py` writes the trees in groups
that fit a processor's cache. Such a graph has many small nodes, so `runtime/loaded.py` gives its session one thread,
and runs several batches side by side.
"""

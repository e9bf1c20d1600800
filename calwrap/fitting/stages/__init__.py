"""The fitter of the head, which is the graph that follows the backbone. `head.py` runs the stages in order.

The head is a row of stages. Each is a frozen dataclass of fitted values in `graph/head/`, whose `build` adds its ONNX
nodes. They are fitted in `fitting/stages/`, but for handing over, which is in `fitting/cascade/`. A stage reads the
`Signals` that those before it left, and knows nothing else about them. A new method is a new class with a `build`, and
a line in its stage's `fit_…` function.

`fitting/stages/head.py` is the one fitter. One class for a row, several labels and adapting each hand it their own
scaling, and `fitting/record/manifest.py` makes every new head's manifest.
"""

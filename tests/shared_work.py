"""Work that many tests repeat on the same inputs, and that a worker therefore does only once.

Each function here depends on its arguments alone, so remembering its result changes no test's outcome.
"""

import functools
import hashlib
import pickle

import sklearn.datasets
from torch.onnx._internal.exporter._registration import ONNXRegistry

from calwrap.scoring import outcomes
from calwrap_calibrators import regression


def remember(function):
    """Like `functools.cache`, for a function of arrays."""
    results = {}

    @functools.wraps(function)
    def call(*arguments, **keywords):
        key = hashlib.sha256(pickle.dumps((arguments, keywords))).digest()
        if key not in results:
            results[key] = function(*arguments, **keywords)
        return results[key]

    return call


def share_work(patch):
    # torch's exporter reads its table of ONNX translations from source at every call, which takes a second.
    patch.setattr(ONNXRegistry, "from_torchlib", staticmethod(functools.cache(ONNXRegistry.from_torchlib)))
    patch.setattr(regression, "fit_linear", remember(regression.fit_linear))
    patch.setattr(regression, "_choose_smoothing", remember(regression._choose_smoothing))
    patch.setattr(outcomes, "Session", functools.lru_cache(100)(outcomes.Session))
    patch.setattr(sklearn.datasets, "load_digits", functools.cache(sklearn.datasets.load_digits))

"""The types that a manifest's values must have, so that the code which reads one may trust them."""

from typing import Any

NUMBER, NULL = (int, float), type(None)
FIGURE = (*NUMBER, NULL)
METRICS = dict.fromkeys(["accuracy", "ece", "nll", "aurc"], FIGURE) | {"mean_confidence": NUMBER}

# A dict is an object: a key ending in ? may be missing or null, * stands for every key, and others are passed over.
# A list holds the shape of each of its items; if it holds several, it has exactly those.
SHAPE = {
    "classes": [str],
    "temperature": NUMBER,
    "correction": (str, NULL),
    "threshold": NUMBER,
    "novelty_threshold": FIGURE,
    "expected_coverage": NUMBER,
    "set_coverage": FIGURE,
    "taps": int,
    "guarantee?": {"max_error": NUMBER, "delta": NUMBER, "rows": int},
    "input": {
        "kind": str,
        "row_by_row": bool,
        "preprocessing?": {"size": [int, int], "resize": [int, int], "mean": [NUMBER], "std": [NUMBER]},
    },
    "source": {"kind": str, "arch?": str, "plugins?": [str], "output?": str, "scores?": str},
    "data": {
        "name?": str,
        "split": str,
        "rows": int,
        "shift": str,
        "val_share?": NUMBER,
        "fingerprints": {"*": str},
        "sketch": str,
        "pixel_mean?": [NUMBER],
        "pixel_std?": [NUMBER],
        "training_sketch?": str,
        "columns?": [str],
    },
    "calibration": {
        "method": str,
        "n": int,
        "coverage": NUMBER,
        "selective_error": FIGURE,
        "selective_error_interval": [NUMBER, NUMBER],
        "set_size?": NUMBER,
        "raw": METRICS,
        "calibrated": METRICS,
    },
}


def check_shape(value: Any, shape: Any, where: str = "it") -> None:
    kind = type(shape) if isinstance(shape, dict | list) else shape
    if not issubclass(type(value), kind):
        raise ValueError(f"{where} has the wrong type")
    if isinstance(shape, list):
        for item, inner in zip(value, shape if len(shape) > 1 else shape * len(value), strict=True):
            check_shape(item, inner, where)
    elif isinstance(shape, dict):
        for key, inner in shape.items():
            for name in value if key == "*" else [key.removesuffix("?")]:
                if not key.endswith("?") or value.get(name) is not None:
                    check_shape(value[name], inner, f'"{name}"')

"""The temperature fit and the metrics, on 50,000 × 1,000 logits."""

import functools
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from benchmarks.quick import pick
from benchmarks.timing import Row, seconds, time_ratios
from calwrap import metrics
from calwrap.calibration.logits import Logits
from calwrap.calibration.temperature import fit_temperature

ROWS = pick(50_000, quick=2000)


def scores(rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the logits of a model that is right about three times in four and too sure of it, and the labels."""
    random = np.random.default_rng(seed)
    logits = 2 * random.standard_normal((rows, 1000), np.float32)
    labels = random.integers(0, 1000, rows)
    logits[np.arange(rows), labels] += random.normal(10, 5, rows).astype(np.float32)
    return 2 * logits, labels


def _lbfgs(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the temperature that torch's L-BFGS fits."""
    inverse = torch.ones(1, requires_grad=True)
    given = torch.from_numpy(logits)
    truth = torch.from_numpy(labels)
    optimizer = torch.optim.LBFGS([inverse], tolerance_change=1e-6, line_search_fn="strong_wolfe")

    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        loss = cross_entropy(given * inverse, truth)
        loss.backward()
        return loss

    optimizer.step(closure)
    return 1 / inverse.item()


def _probmetrics(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the temperature that probmetrics fits."""
    from probmetrics.calibrators import get_calibrator
    from probmetrics.distributions import CategoricalLogits

    fitted = get_calibrator("temp-scaling").fit_torch(
        CategoricalLogits(torch.from_numpy(logits)), torch.from_numpy(labels)
    )
    return 1 / fitted.invtemp_


def _netcal(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the temperature that netcal fits."""
    from netcal.scaling import TemperatureScaling

    return 1 / float(TemperatureScaling().fit(torch.from_numpy(logits).softmax(1).numpy(), labels).temperature[0])


def _scikit_learn(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the temperature that scikit-learn fits."""
    from sklearn.calibration import _TemperatureScaling  # what CalibratedClassifierCV(method="temperature") fits

    return 1 / float(_TemperatureScaling().fit(logits, labels).beta_)


def temperature(folder: Path) -> Iterator[Row]:
    """Yield the speed of the temperature fit beside the fastest peer, whose log-loss it must match."""
    logits, labels = scores(ROWS)
    peers = {"torch L-BFGS": _lbfgs, "probmetrics": _probmetrics, "netcal": _netcal, "scikit-learn": _scikit_learn}
    trials = {}
    for name, peer in peers.items():  # the fastest is found on a fifth of the rows, after its imports
        peer(logits[:50, :10], np.arange(50) % 10)
        trials[name] = seconds(functools.partial(peer, logits[: ROWS // 5], labels[: ROWS // 5]))
    print(f"Seconds on a fifth of the rows: {trials}", file=sys.stderr)
    fastest = min(trials, key=trials.__getitem__)
    found = dict[str, float]()
    ratios = time_ratios(
        lambda: found.update(peer=peers[fastest](logits, labels)),
        lambda: found.update(ours=fit_temperature(Logits.from_matrix(logits, labels))),
        pick(3, quick=1),
    )
    nll = {
        name: cross_entropy(torch.from_numpy(logits).double() / each, torch.from_numpy(labels))
        for name, each in found.items()
    }
    assert nll["ours"] <= nll["peer"] + 1e-10
    yield Row("Temperature fit on 50,000 × 1,000 logits", f"{fastest}, the fastest of four", ratios, speed_up=True)


def all_metrics(folder: Path) -> Iterator[Row]:
    """Yield the speed of the metrics beside torchmetrics, whose values they must match."""
    from torchmetrics import functional

    logits, labels = scores(ROWS)

    def peer() -> dict[str, float]:
        given = torch.from_numpy(logits)
        truth = torch.from_numpy(labels)
        options = {"num_classes": 1000, "validate_args": False}
        p = given.softmax(1)
        found = {
            "accuracy": functional.accuracy(p, truth, "multiclass", **options),
            "ece": functional.calibration_error(p, truth, "multiclass", norm="l1", **options),
            "mce": functional.calibration_error(p, truth, "multiclass", norm="max", **options),
            "brier": 1000 * functional.mean_squared_error(p, torch.zeros_like(p).scatter_(1, truth[:, None], 1)),
            "nll": cross_entropy(given, truth),
        }
        return {name: float(value) for name, value in found.items()}

    ours = dict(metrics.summary(labels, logits=logits))
    theirs = peer()
    np.testing.assert_allclose(np.array([ours[name] for name in theirs], float), list(theirs.values()), atol=2e-3)
    ratios = time_ratios(peer, lambda: metrics.summary(labels, logits=logits), pick(5, quick=1))
    yield Row("All twelve metrics on those logits", "five of them in torchmetrics", ratios, speed_up=True)

"""What /metrics shows."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from calwrap.graph.names import REASONS
from calwrap.runtime.loaded import Arrays
from calwrap.schema.manifest import Manifest
from calwrap.serving.drift import WINDOW, Drift

LATENCY = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
CONFIDENCE = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)
NOVELTY = (-1, 0, 1, 1.5, 2, 2.5, 3, 4, 6, 10)


class Monitor:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        by = ["model"]
        self._requests = Counter("calwrap_requests", "Inference requests.", ["model", "status"], registry=own)
        self._latency = Histogram("calwrap_request_seconds", "Time to answer.", by, registry=own, buckets=LATENCY)
        self._rows = Counter("calwrap_predictions", "Rows scored.", by, registry=own)
        self._abstentions = Counter("calwrap_abstentions", "Rows refused.", ["model", "reason"], registry=own)
        self._confidence = Histogram("calwrap_confidence", "Of each row.", by, registry=own, buckets=CONFIDENCE)
        self._novelty = Histogram("calwrap_novelty", "Of each row.", by, registry=own, buckets=NOVELTY)
        self._expected = Gauge("calwrap_expected_abstain_rate", "On the calibration rows.", by, registry=own)
        self._recent = Gauge("calwrap_recent_abstain_rate", f"On the last {WINDOW} rows.", by, registry=own)
        self._drift = Gauge("calwrap_drift", "Recent doubt over its expectation, in deviations.", by, registry=own)

    def request(self, model: str, status: int, seconds: float) -> None:
        self._requests.labels(model, status).inc()
        self._latency.labels(model).observe(seconds)

    def watch(self, model: str, manifest: Manifest) -> Callable[[list[Arrays]], None]:
        """Start a model's series, and return the function that its outputs are reported to."""
        drift = Drift(manifest)
        self._expected.labels(model).set(1 - manifest.expected_coverage)
        self._recent.labels(model).set_function(drift.abstain_rate)
        self._drift.labels(model).set_function(drift.score)
        rows = self._rows.labels(model)
        confidence, novelty = self._confidence.labels(model), self._novelty.labels(model)
        abstentions = {code: self._abstentions.labels(model, reason) for code, reason in enumerate(REASONS) if reason}

        def observe(batches: list[Arrays]) -> None:
            codes, sure, novel = (
                [value for outputs in batches for value in outputs[name].tolist()]
                for name in ("reason", "confidence", "novelty")
            )
            rows.inc(len(codes))
            drift.add(codes, sure)
            for code, counter in abstentions.items():
                counter.inc(codes.count(code))
            for histogram, values in (confidence, sure), (novelty, novel):
                for value in values:
                    histogram.observe(value)

        return observe

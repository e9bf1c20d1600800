"""The calibration options that `export` and `wrap` share."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from calwrap.calibration.temperature import HIGHEST, LOWEST
from calwrap.data.shifts import CLEAN, shift_level
from calwrap.runtime.sessions import check_device
from calwrap.schema.errors import CalwrapError, check_choice, check_count

METHODS = ("auto", "grid", "adaptive")
DEFAULT_COVERAGE, DEFAULT_NOVELTY_RATE = 0.9, 0.02


@dataclass(frozen=True)
class CalibrationOptions:
    temperature: str | float = "auto"
    correction: str = "auto"
    rehearse: str = "auto"
    adapt: object = None  # unlabelled rows
    shift: str = CLEAN
    coverage: float | None = None
    max_error: float | None = None
    delta: float = 0.05
    novelty_rate: float | None = None
    set_coverage: float | None = None
    device: str = "auto"
    batch_size: int | None = None
    seed: int = 0
    download: bool = False

    @classmethod
    def among(cls, keywords: Mapping[str, Any]) -> "CalibrationOptions":
        """Check those of a public call's keywords that are calibration options. None stands for the default."""
        given = {each.name: keywords[each.name] for each in fields(cls) if keywords.get(each.name) is not None}
        for name, also in {
            "coverage": 1,
            "max_error": None,
            "delta": None,
            "novelty_rate": 0,
            "set_coverage": None,
        }.items():
            if name in given:
                given[name] = _share(name, given[name], also)
        given["temperature"] = _temperature(given.get("temperature", "auto"))
        given["shift"] = shift_level(given.get("shift", CLEAN))
        options = cls(**given)
        check_choice("--correction", options.correction, ("auto", "none"))
        check_choice("--rehearse", options.rehearse, ("auto", "off"))
        check_count("--seed", options.seed, 0)
        if options.coverage and options.max_error:
            raise CalwrapError("Give --coverage or --max-error, not both: each of them sets the threshold.")
        if "delta" in given and not options.max_error:
            raise CalwrapError("--delta is the chance that --max-error is broken, so it needs --max-error.")
        if options.temperature == "adaptive" and options.shift != CLEAN:
            raise CalwrapError("--temperature adaptive learns what is familiar from clean rows. Leave out --shift.")
        if not options.max_error and options.gate_rate + options.target_coverage > 1 + 1e-9:
            raise CalwrapError(
                f"--novelty-rate {options.gate_rate} refuses too much to leave a coverage of "
                f"{options.target_coverage}. Lower one of them."
            )
        if options.adapts and options.promises:
            raise CalwrapError(f"--adapt has no labels to certify {options.promises[0]} on. Leave one of them out.")
        if options.adapts and (options.temperature == "adaptive" or options.shift != CLEAN):
            raise CalwrapError("--adapt would count the shift twice with --shift or --temperature adaptive.")
        check_device(options.device)
        return options

    @property
    def promises(self) -> list[str]:
        """The options that need test rows."""
        asked = {"--max-error": self.max_error, "--set-coverage": self.set_coverage}
        return [flag for flag, value in asked.items() if value]

    @property
    def adapts(self) -> bool:
        return self.adapt is not None

    @property
    def rehearses(self) -> bool:
        """Whoever chooses how confidence is fitted gets just that."""
        chosen = self.correction == "none" or self.temperature != "auto" or self.shift != CLEAN or self.adapts
        return self.rehearse == "auto" and not chosen

    @property
    def needs_novelty(self) -> bool:
        return bool(self.gate_rate) or self.temperature == "adaptive"

    @property
    def target_coverage(self) -> float:
        return self.coverage or DEFAULT_COVERAGE

    @property
    def gate_rate(self) -> float:
        if self.novelty_rate is not None:
            return self.novelty_rate
        return min(DEFAULT_NOVELTY_RATE, (1 - self.target_coverage) / 2)


def _share(name: str, value: Any, also: int | None) -> float:
    if not isinstance(value, Real) or not (0 < float(value) < 1 or value == also):
        end = "" if also is None else f" (or {also} itself)"
        raise CalwrapError(f"--{name.replace('_', '-')} must be a fraction between 0 and 1{end}, not {value!r}.")
    return float(value)


def _temperature(given: str | float) -> str | float:
    if given in METHODS:
        return given
    try:
        if LOWEST <= float(given) <= HIGHEST:
            return float(given)
    except ValueError:
        pass
    raise CalwrapError(
        f'--temperature must be {", ".join(METHODS)}, or a number from {LOWEST} to {HIGHEST:,g}, not "{given}".'
    )

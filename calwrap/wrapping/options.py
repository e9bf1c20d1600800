"""The calibration options that `export` and `wrap` share."""

from dataclasses import dataclass, fields
from typing import Any

from calwrap.calibration.temperature import HIGHEST, LOWEST
from calwrap.data.shifts import CLEAN, shift_level
from calwrap.errors import CalwrapError, check_choice, check_count, listing
from calwrap.runtime.sessions import check_device

METHODS = ("auto", "grid")
DEFAULT_COVERAGE = 0.9


@dataclass(frozen=True)
class Options:
    temperature: str | float = "auto"
    correction: str = "auto"
    shift: str = CLEAN
    coverage: float = DEFAULT_COVERAGE
    device: str = "auto"
    batch_size: int | None = None
    seed: int = 0
    download: bool = False

    @classmethod
    def of(cls, **given: Any) -> "Options":
        """Check what the user gave. None stands for the default."""
        valid = [field.name for field in fields(cls)]
        if unknown := [name for name in given if name not in valid]:
            raise CalwrapError(f'There is no option "{unknown[0]}". The calibration options: {listing(valid, 20)}.')
        given = {name: value for name, value in given.items() if value is not None}
        given["temperature"] = _temperature(given.get("temperature", "auto"))
        given["shift"] = shift_level(given.get("shift", CLEAN))
        options = cls(**given)
        check_choice("--correction", options.correction, ("auto", "none"))
        check_count("--seed", options.seed, 0)
        if not 0 < options.coverage <= 1:
            raise CalwrapError(f"--coverage must be above 0 and at most 1, such as 0.9, not {options.coverage}.")
        check_device(options.device)
        return options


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

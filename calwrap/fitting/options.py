"""The calibration options that `export` and `wrap` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from calwrap.calibration.temperature import HIGHEST, LOWEST
from calwrap.data.roles import Roles
from calwrap.data.shifts import CLEAN, shift_level
from calwrap.fitting.by_class import ByClass
from calwrap.plugin.contract import Calibrator
from calwrap.plugin.specs import choose_calibrator
from calwrap.runtime.sessions import check_device
from calwrap.schema.errors import CalwrapError, check_choice, check_count

METHODS = ("auto", "grid", "adaptive")
DEFAULT_COVERAGE, DEFAULT_NOVELTY_RATE = 0.9, 0.02
SHARES = {"coverage": 1, "delta": None, "novelty_rate": 0, "set_coverage": None}  # and the end that each may reach


@dataclass(frozen=True)
class CalibrationOptions:
    temperature: str | float = "auto"
    correction: str | Calibrator = "auto"  # auto, none, or a plugin
    rehearse: str = "auto"
    adapt: object = None  # unlabelled rows
    shift: str = CLEAN
    coverage: float | None = None
    max_error: ByClass | None = None
    max_miss: ByClass | None = None
    delta: float = 0.05
    novelty_rate: float | None = None
    set_coverage: float | None = None
    per_class: bool = False
    costs: object = None  # a CSV's path, or a mapping
    prior: ByClass | None = None
    prior_from: object = None  # unlabelled rows
    quantize: str | None = None
    label: str | Sequence[str] | None = None
    id: str | None = None
    device: str = "auto"
    batch_size: int | None = None
    seed: int = 0
    download: bool = False

    @classmethod
    def among(cls, keywords: Mapping[str, Any]) -> "CalibrationOptions":
        """Check those of a public call's keywords that are calibration options. None stands for the default."""
        given = {each.name: keywords[each.name] for each in fields(cls) if keywords.get(each.name) is not None}
        given |= {name: _share(name, given[name], also) for name, also in SHARES.items() if name in given}
        for name in {"max_error", "max_miss", "prior"} & set(given):
            given[name] = ByClass.parse("--" + name.replace("_", "-"), given[name], closed=name == "prior")
        given["temperature"] = _temperature(given.get("temperature", "auto"))
        given["shift"] = shift_level(given.get("shift", CLEAN))
        if given.get("correction", "auto") not in ("auto", "none"):
            given["correction"] = choose_calibrator(given["correction"])
        options = cls(**given)
        check_choice("--rehearse", options.rehearse, ("auto", "off"))
        if options.quantize is not None:
            check_choice("--quantize", options.quantize, ("int8",))
        check_count("--seed", options.seed, 0)
        if "delta" in given and not options.certifies:
            raise CalwrapError("--delta is the chance that a promise is broken, so it needs --max-error or --max-miss.")
        for clashes, message in options._clashes():
            if clashes:
                raise CalwrapError(message)
        check_device(options.device)
        return options

    def _clashes(self) -> list[tuple[object, str]]:
        adaptive, promise = self.temperature == "adaptive", "".join(self.promises[:1])
        mix_bound = (
            "--max-error" if self.max_error else "--set-coverage" * bool(self.set_coverage and not self.per_class)
        )
        return [
            (
                self.coverage and self.max_error,
                "Give --coverage or --max-error, not both: each of them sets the threshold.",
            ),
            (
                self.per_class and not self.set_coverage,
                "--per-class makes sets cover each class, so it needs --set-coverage.",
            ),
            (
                isinstance(self.correction, Calibrator) and self.temperature not in ("auto", "adaptive"),
                "A --correction fits its own temperature. Leave out --temperature.",
            ),
            (
                adaptive and self.shift != CLEAN,
                "--temperature adaptive learns what is familiar from clean rows. Leave out --shift.",
            ),
            (
                (self.coverage or not self.certifies) and self.gate_rate + self.target_coverage > 1 + 1e-9,
                f"--novelty-rate {self.gate_rate} refuses too much to leave a coverage of {self.target_coverage}. "
                "Lower one of them.",
            ),
            (
                self.prior and self.prior.plain is not None,
                "--prior needs a class for each share, as in --prior cat=0.2.",
            ),
            (
                self.quantize and self.device == "cuda",
                "--quantize int8 makes a file for a CPU, which must be calibrated on one. Leave out --device cuda.",
            ),
            (self.prior and self.prior_from is not None, "Give --prior or --prior-from, not both."),
            (self.adapts and promise, f"--adapt has no labels to certify {promise} on. Leave one of them out."),
            (
                self.adapts and self.prior_from is not None,
                "--adapt assumes a known class mix, and --prior-from that the inputs have not changed. Choose one.",
            ),
            (
                self.adapts and (adaptive or self.shift != CLEAN),
                "--adapt would count the shift twice with --shift or --temperature adaptive.",
            ),
            (
                self.changes_mix and mix_bound,
                f"{mix_bound} would be certified at the calibration rows' class mix, and does not survive another. "
                "--max-miss and --set-coverage --per-class do. Or calibrate on rows in the new mix.",
            ),
        ]

    @property
    def promises(self) -> list[str]:
        """The options that need test rows."""
        asked = {"--max-error": self.max_error, "--max-miss": self.max_miss, "--set-coverage": self.set_coverage}
        return [flag for flag, value in asked.items() if value]

    @property
    def roles(self) -> Roles:
        return Roles.of(self.label, self.id)

    @property
    def certifies(self) -> bool:
        """Whether something is promised about the rows that are answered."""
        return bool(self.max_error or self.max_miss)

    @property
    def adapts(self) -> bool:
        return self.adapt is not None

    @property
    def changes_mix(self) -> bool:
        """With `adapt`, a prior only says what the new rows' mix is."""
        return not self.adapts and (self.prior is not None or self.prior_from is not None)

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

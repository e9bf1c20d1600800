"""Options that several commands share. One that is left out is not passed on, so defaults live in the library."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Any], Any]
PATH = click.Path(path_type=Path)


def combined(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None and value is not False and value != ()}


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document, and nothing else.")
download = click.option("--download", is_flag=True, help="Allow a named set's download of over 1 GB.")
device = click.option(
    "--device", type=click.Choice(["auto", "cpu", "cuda"]), help="auto takes a GPU where there is one. [default: auto]"
)
compute = combined(
    device,
    click.option("--batch-size", type=int, help="Rows at a time."),
    click.option("--seed", type=int, help="Seeds everything that is random, except the splits. [default: 0]"),
)
classes = click.option(
    "--classes",
    metavar="A,B,…|FILE",
    help="The model's classes, in its order. [default: its own, or the data's, sorted]",
)
tokenizer = click.option("--tokenizer", type=PATH, metavar="FILE|FOLDER", help="A text model's tokenizer.json.")
columns = combined(
    click.option(
        "--label", metavar="COLUMN[,…]", help="The column of labels. Several mean multi-label. [default: label]"
    ),
    click.option("--id", metavar="COLUMN", help="Rows that share this column's value are one case."),
)
calibration = combined(
    click.option(
        "--temperature",
        metavar="auto|grid|adaptive|NUMBER",
        help="auto minimises NLL; adaptive also rises on unfamiliar inputs. [default: auto]",
    ),
    click.option(
        "--correction",
        metavar="auto|none|NAME[:KEY=VALUE,…]",
        help="A calibrator from `calwrap plugins`. auto picks one where it beats one temperature. [default: auto]",
    ),
    click.option(
        "--rehearse",
        type=click.Choice(["auto", "off"]),
        help="auto learns from damaged images how confidence should fall under shift. [default: auto]",
    ),
    click.option(
        "--adapt",
        metavar="NAME|PATH",
        help="Recalibrate on unlabelled rows of a new domain. Assumes the calibration rows' class mix, or --prior.",
    ),
    click.option("--shift", metavar="T0|T1|T2|T3", help="Calibrate on shifted images, at a cost on clean ones."),
    click.option("--coverage", type=float, help="The share of inputs to answer. [default: 0.9]"),
    click.option(
        "--max-error",
        multiple=True,
        metavar="α|CLASS=α,…",
        help="Instead of --coverage: certify this error among the answers, or among those that name a class.",
    ),
    click.option(
        "--max-miss",
        multiple=True,
        metavar="α|CLASS=α,…",
        help="Certify that at most this share of a class gets a wrong answer.",
    ),
    click.option(
        "--delta", type=float, help="The chance that any --max-error or --max-miss is broken. [default: 0.05]"
    ),
    click.option(
        "--novelty-rate", type=float, help="The share of familiar inputs refused as novel; 0 is off. [default: 0.02]"
    ),
    click.option("--set-coverage", type=float, help="Add prediction sets that hold the true class this often."),
    click.option("--per-class", is_flag=True, help="Make --set-coverage hold for each class."),
    click.option(
        "--costs",
        type=PATH,
        metavar="FILE.csv",
        help="A row for each true class; a column for each decision, and perhaps abstain.",
    ),
    click.option("--prior", multiple=True, metavar="CLASS=SHARE,…", help="The class mix in production."),
    click.option("--prior-from", metavar="NAME|PATH", help="Estimate that mix from unlabelled rows."),
    click.option(
        "--quantize", type=click.Choice(["int8"]), help="Quantise the model for a CPU, and calibrate what will run."
    ),
    columns,
    download,
    compute,
)
scored_sets = combined(
    click.option(
        "--data", metavar="NAME|PATH", help="Labelled rows. [default: the named set that the file was calibrated on]"
    ),
    click.option("--split", help="Score this split, even if it was fitted on. [default: test]"),
    click.option(
        "--shift", multiple=True, metavar="T0,T1,…", help="Shift levels, from clean (T0) to severe (T3). [default: T0]"
    ),
    click.option(
        "--ood", multiple=True, metavar="mnist,gaussian,PATH", help="Foreign sets, on which the file should abstain."
    ),
)
FAILED_CHECK = 3  # the exit status, where the command worked and its verdict is no

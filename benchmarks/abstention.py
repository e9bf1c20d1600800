"""python -m benchmarks.abstention FOLDER [development]: the gate, the adaptive temperature and prediction sets.

It trains four models in FOLDER unless they are there, and needs Fashion-MNIST, MNIST and CIFAR-10. With
`development` it uses the other half of the shift bank, and validation images.
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import calwrap
from benchmarks import shift_bank
from calwrap.data.loading import load
from calwrap.data.splits import with_splits

SHIFTED_ROWS = 2000
RUNS: dict[str, dict[str, Any]] = {
    "fashion-mnist": {},
    "cifar10": {"arch": "timm:resnet18.a1_in1k", "pretrained": True, "epochs": 2, "lr": 0.002},
}
FILES: dict[str, dict[str, Any]] = {
    "scalar": {},
    "adaptive": {"temperature": "adaptive"},
    "strict": {"novelty_rate": 0.01},
    "sets": {"set_coverage": 0.95},
    "no gate": {"novelty_rate": 0},
}


def measure(checkpoint: Path, data: str, development: bool) -> dict[str, str]:
    files = {name: checkpoint.with_name(f"{checkpoint.stem}-{name}.onnx") for name in FILES}
    for name, options in FILES.items():
        calwrap.export(checkpoint, out=files[name], **options)
    split = "val" if development else "test"
    plain = {
        name: calwrap.evaluate(path, split=split, ood="mnist,gaussian" if name in ("scalar", "strict") else None)[
            "sets"
        ]
        for name, path in files.items()
    }
    rows = with_splits(load(data)).split(split).sample(SHIFTED_ROWS)
    images = np.asarray(rows.source.images(rows.index, next(iter(rows.shapes))[2]))
    shifted: dict[str, list[Any]] = {"scalar": [], "adaptive": [], "no gate": []}
    for family in shift_bank.DEVELOPMENT if development else shift_bank.FINAL:
        for strength in shift_bank.STRENGTHS:
            given = shift_bank.shifted(images, family, strength), rows.labels
            for name, found in shifted.items():
                found.append(calwrap.evaluate(files[name], data=given, split="all")["sets"]["T0"])
    ece = {name: np.mean([each["calibrated"]["ece"] for each in found]) for name, found in shifted.items()}
    wrong = {name: np.mean([each["wrong_and_answered"] for each in found]) for name, found in shifted.items()}
    clean = {name: sets["T0"] for name, sets in plain.items()}

    def refused(name: str) -> str:
        return " / ".join(f"{plain[name][other]['refused']['novel']:.1%}" for other in ("mnist", "gaussian", "T0"))

    def ratio(figures: dict[str, Any], other: str, base: str) -> str:
        return f"{figures[other]:.3f} ÷ {figures[base]:.3f} = {figures[other] / figures[base]:.2f}"

    cost = clean["adaptive"]["calibrated"]["ece"] - clean["scalar"]["calibrated"]["ece"]
    return {
        "Clean accuracy": f"{clean['scalar']['raw']['accuracy']:.3f}",
        "Refused as novel at 2%: MNIST / noise / clean": refused("scalar"),
        "Refused as novel at 1%: MNIST / noise / clean": refused("strict"),
        "Shifted ECE, adaptive ÷ scalar": ratio(ece, "adaptive", "scalar"),
        "Clean ECE, adaptive − scalar": f"{cost:+.3f}",
        "Shifted, wrong and answered: gate on ÷ off": ratio(wrong, "scalar", "no gate"),
        "Clean coverage: gate on / off": f"{clean['scalar']['coverage']:.3f} / {clean['no gate']['coverage']:.3f}",
        "Sets at 0.95: coverage / size": f"{clean['sets']['set_coverage']:.3f} / {clean['sets']['set_size']:.2f}",
    }


def main(folder: Path, development: bool) -> None:
    columns = {}
    for data, settings in RUNS.items():
        for plugin in "ce", "maxent_mean":
            checkpoint = folder / f"{data}-{plugin}.pt"
            calwrap.train(data=data, plugin=plugin, resume=True, out=checkpoint, **settings)
            columns[f"{data}, `{plugin}`"] = column = measure(checkpoint, data, development)
    print("| | " + " | ".join(columns) + " |\n|---|" + "--:|" * len(columns))
    for name in column:
        print(f"| {name} | " + " | ".join(each[name] for each in columns.values()) + " |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]), sys.argv[2:] == ["development"])

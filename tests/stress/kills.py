"""Kill each command at random moments, fill its disk, and interrupt it. Nothing may be lost or left half written."""

import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

KILLS = {"train": 30, "export": 22, "wrap": 22, "evaluate": 20, "study": 6}
COMMANDS = {  # the arguments, and the file that must be either the earlier one or whole
    "train": ("train --plugin mixup --epochs 3 --resume --out new.pt", "new.pt"),
    "export": ("export model.pt --out new.onnx", "new.onnx"),
    "wrap": ("wrap model.onnx --coverage 0.8 --out new.onnx", "new.onnx"),
    "evaluate": ("evaluate model.onnx --shift T0,T1 --ood gaussian --report new.html", "new.html"),
    "study": ("study s.toml --out s", "s/results.csv"),
}
# Children are forked from a process that has done the imports, so that kills land in the work itself.
PROCESSES = multiprocessing.get_context("forkserver")
PRELOAD = [
    "calwrap.cli",
    "calwrap.studies.study",
    "calwrap.wrapping.wrap",
    "torch._dynamo",
    "onnxscript",
    "sklearn.datasets",
]


def _child(arguments, folder, most_bytes):
    from calwrap.cli import main

    os.chdir(folder)
    os.environ["CALWRAP_CACHE"] = str(folder / "cache")
    with Path("log").open("w") as log:
        for stream in 1, 2:
            os.dup2(log.fileno(), stream)
    if most_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))  # writes past it fail, as on a full disk
    Path("started").touch()
    main([*arguments.split(), "--device", "cpu"])


def run(arguments, folder, stop=None, most_bytes=None):
    """`stop` is a signal and when to send it. Returns the exit code, and the seconds since the start or the signal."""
    (folder / "started").unlink(missing_ok=True)
    child = PROCESSES.Process(target=_child, args=(arguments, folder, most_bytes))
    child.start()
    while child.is_alive() and not (folder / "started").exists():
        time.sleep(0.005)
    started = time.perf_counter()
    if stop:
        child.join(stop[1])
        if child.is_alive():
            started = time.perf_counter()
            os.kill(child.pid, stop[0])
    child.join(300)
    assert "Traceback" not in (log := (folder / "log").read_text()), log
    return child.exitcode, time.perf_counter() - started


def content(path):
    """What must come out the same. A checkpoint also records how long its epochs took."""
    if path.suffix != ".pt":
        return path.read_bytes()
    import torch

    return json.dumps({name: each.tolist() for name, each in torch.load(path)["weights"].items()})


def stress(base, name, kills, rng):
    arguments, output = COMMANDS[name]
    folder = base.with_name("work")

    def fresh():
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(base, folder, ignore=shutil.ignore_patterns("*.h5"))
        (folder / output).parent.mkdir(exist_ok=True)
        shutil.copy(base / "model.pt", folder / output)  # the earlier output

    fresh()
    code, duration = run(arguments, folder)
    assert code == 0, (folder / "log").read_text()
    whole, earlier, landed = content(folder / output), (base / "model.pt").read_bytes(), 0
    faults = [{"stop": (signal.SIGKILL, rng.uniform(0, duration * 0.9))} for _ in range(kills)]
    for fault in [*faults, {"stop": (signal.SIGINT, duration / 3)}, {"most_bytes": 4000}, {"most_bytes": 100_000}]:
        fresh()
        code, seconds = run(arguments, folder, **fault)
        landed += code == -signal.SIGKILL
        assert (folder / output).read_bytes() == earlier or name == "study" or content(folder / output) == whole, fault
        if "most_bytes" in fault:
            assert code == 1 and "Error: " in (folder / "log").read_text()
        elif fault["stop"][0] == signal.SIGINT:
            assert code == 130 and seconds < 3, (code, seconds)
        assert run(arguments, folder)[0] == 0 and content(folder / output) == whole, fault
    return landed


def prepared(base):
    PROCESSES.set_forkserver_preload(PRELOAD)
    base.mkdir()
    (base / "s.toml").write_text("epochs = 2")
    for arguments in "train --epochs 2", "export model.pt":
        assert run(arguments, base)[0] == 0
    return base


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        start = prepared(Path(scratch, "base"))
        for command in sys.argv[1:] or KILLS:
            hits = stress(start, command, KILLS[command], random.Random(0))
            print(f"{command}: {KILLS[command]} kills ({hits} before it ended), Ctrl-C, and two full disks", flush=True)

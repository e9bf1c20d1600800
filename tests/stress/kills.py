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

KILLS = {"train": 30, "export": 26, "wrap": 26, "evaluate": 14, "study": 4}
COMMANDS = {  # the arguments, and the file that must be either the earlier one or whole
    "train": ("train --plugin mixup --epochs 3 --resume --out new.pt", "new.pt"),
    "export": ("export model.pt --out new.onnx", "new.onnx"),
    "wrap": ("wrap model.onnx --coverage 0.8 --out new.onnx", "new.onnx"),
    "evaluate": ("evaluate model.onnx --shift T0,T1 --ood gaussian --report new.html", "new.html"),
    "study": ("study s.toml --out s", "s/results.csv"),
}
PREPARATIONS = [  # a model, and for each command an earlier output of its own kind, since it replaces no other
    "train --epochs 2",
    "export model.pt",
    "train --epochs 1 --out new.pt",
    "export model.pt --coverage 0.7 --out new.onnx",
    "evaluate model.onnx --report new.html",
    "study s.toml --epochs 1 --out s",
]
# Children are forked from a process that has done the imports, so that kills land in the work itself.
PROCESSES = multiprocessing.get_context("forkserver")
PRELOAD = [
    "calwrap.cli",
    "calwrap.studies.study",
    "calwrap.api.wrap",
    "torch._dynamo",
    "onnxscript",
    "sklearn.datasets",
]


def _child(arguments, folder, most_bytes):
    from calwrap.cli import main

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs inherit it ignored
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

    fresh()
    code, duration = run(arguments, folder)
    assert code == 0, (folder / "log").read_text()
    whole, earlier = content(folder / output), (base / output).read_bytes()
    assert content(base / output) != whole

    def suffer(**fault):
        fresh()
        code, seconds = run(arguments, folder, **fault)
        log = (folder / "log").read_text()
        # A study rewrites its tables from whichever runs have finished.
        assert (folder / output).read_bytes() == earlier or name == "study" or content(folder / output) == whole, fault
        assert run(arguments, folder)[0] == 0 and content(folder / output) == whole, fault
        return code, seconds, log

    while kills:  # one that comes after the command has ended does not count
        kills -= suffer(stop=(signal.SIGKILL, rng.uniform(0, duration)))[0] == -signal.SIGKILL
    code, seconds, _ = suffer(stop=(signal.SIGINT, duration / 4))
    assert code == 130 and seconds < 3, (code, seconds)
    for most_bytes in 4000, 100_000:
        code, _, log = suffer(most_bytes=most_bytes)
        assert code == 1 and "Error: " in log, (code, log)


def prepared(base):
    PROCESSES.set_forkserver_preload(PRELOAD)
    base.mkdir()
    (base / "s.toml").write_text("epochs = 2")
    for arguments in PREPARATIONS:
        assert run(arguments, base)[0] == 0
    return base


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        start = prepared(Path(scratch, "base"))
        for command in sys.argv[1:] or KILLS:
            stress(start, command, KILLS[command], random.Random(0))
            print(f"{command}: {KILLS[command]} kills, Ctrl-C, and two full disks", flush=True)

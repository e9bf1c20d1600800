"""Small cases of what `make stress` does at length, and the promises about code and the network."""

import os
import pickle
import resource
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.layouts import write_wilds
from tests.stress.parsers import fuzz

OFFLINE = """
import os, sys
calls = []

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        calls.append((event, arguments))
        raise PermissionError(event)
    if event == "import" and arguments[0].startswith("onnxruntime") and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
        calls.append("ONNX Runtime was imported with its telemetry on")

sys.addaudithook(refuse)
from calwrap.cli import main
for command in sys.argv[1:]:
    try:
        main(command.split())
    except SystemExit as stop:
        assert not stop.code, command
assert not calls, calls
"""


SWALLOWED = """
import contextlib, signal, sys
from calwrap.cli import main
from calwrap.scoring import cache

def fill(*arguments):
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)

cache._fill = fill
signal.signal(signal.SIGINT, signal.default_int_handler)
main(sys.argv[1:])
"""


def test_ctrl_c_ends_the_command_even_where_a_library_would_swallow_it(exported, empty_cache):
    done = subprocess.run([sys.executable, "-c", SWALLOWED, "evaluate", exported], capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip(), list(empty_cache.glob(".*"))) == (130, "Interrupted.", [])


def test_malformed_inputs_are_accepted_or_refused_but_never_crash():
    tally, faults = fuzz(800)
    assert faults == [] and tally["refused"] > 400 and tally["accepted"] > 40


def test_no_command_touches_the_network(photos):
    write_wilds("camelyon17", Path("wild"))
    Path("s.toml").write_text("epochs = 1")
    commands = [
        "train --plugin maxent_mean --epochs 1",
        "export --temperature auto model.pt",
        "wrap model.onnx",
        "evaluate model.onnx --shift T1 --ood gaussian --report r.html",
        f"predict model.onnx {photos}",
        "train --data wild --arch timm:test_resnet --epochs 1 --out wild.pt",
        "study s.toml --shard 2/2",
        *["inspect model.onnx --triton repo", "plugins", "doctor", "cache"],
    ]
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    done = subprocess.run([sys.executable, "-c", OFFLINE, *commands], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("save", [torch.save, lambda value, name: Path(name).write_bytes(pickle.dumps(value, 2))])
def test_loading_never_runs_code(cli, save):
    for name, command in ("m.pt", ["export", "m.pt"]), ("m.npz", ["wrap", "--data", "m.npz"]):
        save({"kind": "calwrap checkpoint", "format": 1, "weights": Payload()}, name)
        cli(*command, fails=name)
    assert not Path("ran").exists()


@pytest.mark.parametrize("cached", [True, False])
def test_a_full_disk_spares_the_earlier_file_and_leaves_no_scraps(cli, exported, empty_cache, cached):
    run = ["wrap", exported, "--out", "out/m.onnx"]
    cli(*run)
    earlier = Path("out/m.onnx").read_bytes()
    for entry in [] if cached else empty_cache.glob("*.h5"):
        entry.unlink()
    done = subprocess.run(
        [sys.executable, "-m", "calwrap", *run, "--coverage", "0.5"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "Error: Cannot write" in done.stderr and "Traceback" not in done.stderr
    assert Path("out/m.onnx").read_bytes() == earlier and not [*Path("out").glob(".*"), *empty_cache.glob(".*")]

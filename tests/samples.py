"""Small data sets and graphs that tests make for themselves."""

import gzip
import struct

import numpy as np
import onnxruntime
from PIL import Image


def picture(label, size, random):
    """Noise in which one colour channel, chosen by the label, is brighter."""
    pixels = random.normal(100, 30, (*size, 3)) + random.normal(0, 12, 3)
    pixels[..., label % 3] += 50
    return pixels.clip(0, 255).astype(np.uint8)


def write_folders(root, classes, each, sizes=((16, 16),), seed=0, suffix=".png"):
    random = np.random.default_rng(seed)
    for label, name in classes.items() if isinstance(classes, dict) else enumerate(classes):
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            Image.fromarray(picture(label, sizes[number % len(sizes)], random)).save(root / name / f"{number}{suffix}")
    return root


def idx_bytes(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def write_idx(folder, train=80, test=30, zipped=True, side=28):
    folder.mkdir(parents=True, exist_ok=True)
    random, written = np.random.default_rng(0), {}
    for split, count in ("train", train), ("t10k", test):
        written[split] = random.integers(0, 256, (count, side, side)), np.arange(count) % 10
        for kind, array in zip(("images-idx3", "labels-idx1"), written[split], strict=True):
            content = idx_bytes(array)
            (folder / f"{split}-{kind}-ubyte{'.gz' * zipped}").write_bytes(
                gzip.compress(content) if zipped else content
            )
    return written


def run_onnx(model, **feeds):
    """Run a file or a graph with ONNX Runtime alone."""
    source = model.SerializeToString() if hasattr(model, "graph") else str(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # more would spin on the other worker's core
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, feeds), strict=True))

"""The peer of `calwrap serve`: python -m benchmarks.plain_server serve MODEL --workers N."""

import ctypes
import io
import os
import signal
import socket
import sys

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI, UploadFile
from PIL import Image

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1  # the best for a small model that gets one image at a time
session = onnxruntime.InferenceSession(sys.argv[2], options, ["CPUExecutionProvider"])
app = FastAPI()


@app.post("/predict")
async def predict(file: UploadFile) -> dict:  # async is the faster form here: it needs no thread
    image = np.asarray(Image.open(io.BytesIO(await file.read())).convert("RGB"))
    label, confidence, abstain = session.run(["label", "confidence", "abstain"], {"image": image[None]})
    return {"predictions": [{"label": int(label[0]), "confidence": float(confidence[0]), "abstain": bool(abstain[0])}]}


listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
for _ in range(int(sys.argv[4]) - 1):
    if not os.fork():
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG: end with the first worker
        break
else:
    print(f"Serving at http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])

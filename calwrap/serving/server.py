"""`calwrap serve`: load the files, bind the port, and run until told to stop."""

import gc
import ipaddress
import os
import signal
import socket
from collections.abc import Sequence
from pathlib import Path

from calwrap.runtime.loaded import LoadedModel
from calwrap.runtime.predictor import DEFAULT_BATCH
from calwrap.schema.errors import CalwrapError, check_count, missing_extra
from calwrap.serving.limits import Limits
from calwrap.system.notices import note, warn

TOKEN_VARIABLE = "CALWRAP_TOKEN"
SHUTDOWN_SECONDS = 25  # inside the 30 that Kubernetes and Docker Swarm allow


def serve(
    paths: Sequence[Path],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    device: str = "auto",
    batch_size: int = DEFAULT_BATCH,
    **limits: int,
) -> None:
    try:
        import uvicorn

        from calwrap.serving.app import Service, create_app
    except ImportError as error:
        raise missing_extra("serve", "serve") from error
    check_count("--port", port, 0, 65535)
    check_count("--batch-size", batch_size, 1)
    if len({path.stem for path in paths}) < len(paths):
        raise CalwrapError("Two of the files have the same name, which is the model's name. Rename one.")
    token = os.environ.get(TOKEN_VARIABLE)
    if token is not None and not token.strip():
        raise CalwrapError(f"{TOKEN_VARIABLE} is set but empty. Give it a token, or unset it to serve without one.")
    models = {path.stem: LoadedModel(path, device) for path in paths}
    app = create_app(Service(models, Limits(**limits), token and token.strip(), batch_size))
    listener = _listen(host, port)
    address, port = listener.getsockname()[:2]
    if not token and not ipaddress.ip_address(address).is_loopback:
        warn(f"Anyone who can reach {address} can use this server. Set {TOKEN_VARIABLE} to require a token.")
    served = ", ".join(f"{name} ({model.session.provider})" for name, model in models.items())
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, proxy_headers=False, timeout_graceful_shutdown=SHUTDOWN_SECONDS
    )
    server = uvicorn.Server(config)
    gc.freeze()  # or every full collection would walk all that has been imported
    # uvicorn raises the signal again once it has drained. With its own handler in place, that is a clean exit.
    signal.signal(signal.SIGTERM, server.handle_exit)
    note(f"Serving {served} at http://{f'[{address}]' if ':' in address else address}:{port}")
    server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise CalwrapError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Try another --port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer would wait for an ACK
    return listener

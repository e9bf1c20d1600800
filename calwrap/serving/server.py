"""`calwrap serve`: load the files, bind the port, and run until told to stop."""

import functools
import ipaddress
import os
import socket
from collections.abc import Sequence
from pathlib import Path

from calwrap.schema.errors import CalwrapError, check_count, missing_extra
from calwrap.serving.limits import Limits
from calwrap.system.notices import note, warn
from calwrap.system.outputs import LOG, writable_file

TOKEN_VARIABLE = "CALWRAP_TOKEN"
MOST_WORKERS = 256
DEFAULT_BATCH = 64


def serve(
    paths: Sequence[Path],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    device: str = "auto",
    batch_size: int = DEFAULT_BATCH,
    workers: int = 1,
    log: Path | None = None,
    **limits: int,
) -> None:
    try:
        from calwrap.serving.registry import Registry, Settings
        from calwrap.serving.served import append
        from calwrap.serving.workers import run_worker, supervise
    except ImportError as error:
        raise missing_extra("serve", "serve") from error
    check_count("--port", port, 0, 65535)
    check_count("--batch-size", batch_size, 1)
    check_count("--workers", workers, 1, MOST_WORKERS)
    if len({path.stem for path in paths}) < len(paths):
        raise CalwrapError("Two of the files have the same name, which is the model's name. Rename one.")
    token = os.environ.get(TOKEN_VARIABLE)
    if token is not None and not token.strip():
        raise CalwrapError(f"{TOKEN_VARIABLE} is set but empty. Give it a token, or unset it to serve without one.")
    if log:
        append(writable_file(log, LOG, *paths), b"")
    settings = Settings(paths, device, batch_size, Limits(**limits), token and token.strip(), log)
    registry = Registry(settings)
    listener = _listen(host, port)
    address, port = listener.getsockname()[:2]
    if not token and not ipaddress.ip_address(address).is_loopback:
        warn(f"Anyone who can reach {address} can use this server. Set {TOKEN_VARIABLE} to require a token.")
    served = ", ".join(f"{name} ({each.model.session.provider})" for name, each in registry.models.items())
    announce = functools.partial(
        note, f"Serving {served} at http://{f'[{address}]' if ':' in address else address}:{port}"
    )
    if workers == 1:
        run_worker(registry, listener, announce)
    else:
        del registry  # it has shown that the files load
        supervise(settings, workers, listener, announce)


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

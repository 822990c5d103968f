"""`serve`: a model behind an HTTP server."""

import os
from contextlib import nullcontext
from pathlib import Path

from promm_cli.api.load import load
from promm_cli.serving.app import create_app
from promm_cli.serving.middleware import Limits
from promm_cli.serving.server import check_authentication, resolve_address, run_server
from promm_cli.utils.errors import UsageError
from promm_cli.utils.files import StrPath


def serve(
    model: StrPath | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    device: str = "auto",
    token: str | None = None,
    no_auth: bool = False,
    min_confidence: float | None = None,
    request_log: StrPath | None = None,
    max_body_mb: int = 64,
    max_megapixels: int = 64,
    max_queue: int = 256,
) -> None:
    """Serve `POST /predict` until SIGTERM or Ctrl-C.

    Args:
        model: See `load`.
        host: The address to listen on. Any but a loopback address needs a token or `no_auth`.
        port: The TCP port. 0 selects a free one.
        device: See `load`.
        token: The bearer token that clients must send. Default: `PROMM_TOKEN`.
        no_auth: Allow a non-loopback `host` without a token. A token that is set is still required of clients.
        min_confidence: The default of the query parameter. Default: the model's stored threshold.
        request_log: A `.jsonl` or `.log` file, or `/dev/stdout`, to append a JSON line to for each request.
        max_body_mb: A larger request gets status 413.
        max_megapixels: A larger image gets status 413.
        max_queue: With more images waiting, a request gets status 503.
    """
    token = (token or os.environ.get("PROMM_TOKEN", "")).strip() or None
    address = resolve_address(host, port)
    check_authentication(address, token, no_auth)
    log_path = Path(request_log) if request_log else None
    # Appending would corrupt a model or a label file that was named by mistake.
    if log_path and log_path.suffix.lower() not in ("", ".jsonl", ".log"):
        raise UsageError(f"--request-log must end in .jsonl or .log, not '{log_path.name}'.")
    predictor = load(model, device=device, cached=False)  # a request must not wait for the cache's lock
    limits = Limits(max_body_mb * 10**6, max_megapixels * 10**6, max_queue)
    with log_path.open("a", encoding="utf-8") if log_path else nullcontext() as log_file:
        run_server(create_app(predictor, limits, token, min_confidence, log_file), address)

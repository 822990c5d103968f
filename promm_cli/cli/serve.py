from pathlib import Path
from typing import Annotated

from typer import Option

import promm_cli
from promm_cli.cli import options
from promm_cli.cli.predict import MinConfidence


def serve(
    model: options.Model = None,
    host: Annotated[str, Option(help="A non-loopback address, such as 0.0.0.0, needs PROMM_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    device: options.Device = "auto",
    no_auth: Annotated[bool, Option("--no-auth", help="Allow a non-loopback --host without PROMM_TOKEN.")] = False,
    min_confidence: MinConfidence = None,
    request_log: Annotated[
        Path | None, Option(metavar="FILE.jsonl", help="Append a JSON line with the predictions of each request.")
    ] = None,
    max_body_mb: Annotated[int, Option(min=1, help="A larger request gets 413.")] = 64,
    max_megapixels: Annotated[int, Option(min=1, help="A larger image gets 413.")] = 64,
    max_queue: Annotated[int, Option(min=1, help="With more images waiting, a request gets 503.")] = 256,
) -> None:
    """Serve POST /predict over HTTP. Set PROMM_TOKEN to require a bearer token."""
    promm_cli.serve(
        model,
        host=host,
        port=port,
        device=device,
        no_auth=no_auth,
        min_confidence=min_confidence,
        request_log=request_log,
        max_body_mb=max_body_mb,
        max_megapixels=max_megapixels,
        max_queue=max_queue,
    )

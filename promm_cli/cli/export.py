import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

import promm_cli
from promm_cli.cli import options
from promm_cli.cli.console import print_json, print_line


def export(
    model: options.Model = None,
    out: Annotated[Path | None, Option(metavar="FILE.onnx", help="Default: model.onnx in the run directory.")] = None,
    precision: Annotated[str, Option(help="fp32, fp16 (for GPUs) or int8 (for CPUs).")] = "fp32",
    calibrate: Annotated[
        str | None, Option(metavar="DATA", help="Target images to calibrate and check on. Default: the run's.")
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Write a model as one ONNX file, checked against the torch model."""
    result = promm_cli.export(model, out=out, precision=precision, calibrate=calibrate, overwrite=overwrite)
    if json:
        return print_json(result)
    print_line(f"Wrote {result.path} ({result.precision}, {result.path.stat().st_size / 1e6:.1f} MB).")
    print_line(f"It gives the torch model's label for {result.agreement:.1%} of {result.checked} images.")
    print_line(f"Next: promm serve --model {shlex.quote(str(result.path))}", style="bold")

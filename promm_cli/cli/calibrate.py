import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import promm_cli
from promm_cli.cli import options
from promm_cli.cli.console import print_json, print_line, print_table


def calibrate(
    data: Annotated[str, Argument(metavar="DATA", help="A random sample of labeled target images, new to the model.")],
    model: options.Model = None,
    target_precision: Annotated[
        float | None, Option(metavar="P", help="Store the lowest --min-confidence that reaches it, such as 0.95.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The new run. Default: runs/calibrated-<n>.")] = None,
    root: options.Root = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Fit a model's confidence to labeled images, and select a threshold for a required precision."""
    result = promm_cli.calibrate(
        data, model=model, target_precision=target_precision, out=out, root=root, device=device, overwrite=overwrite
    )
    if json:
        return print_json(result)
    rows = [
        ("Accuracy", f"{result.accuracy:.1%} on {result.label_count} images"),
        ("Temperature", f"{result.temperature:.3g}"),
        ("Calibration error", f"{result.ece:.3f} on these images, from {result.ece_before:.3f}"),
    ]
    if result.threshold is not None:
        rows += [
            ("Threshold", f"{result.threshold:g}: precision of at least {target_precision:g}, with 90% confidence"),
            ("Coverage", f"{result.coverage:.1%} of these images are accepted, and {result.precision:.1%} are right"),
        ]
    elif target_precision is not None:
        rows.append(("Threshold", f"none: these labels cannot support a precision of {target_precision:g}"))
    print_table(rows)
    if result.threshold is not None:
        print_line()
        class_rows = [
            (name, "" if entry.precision is None else f"{entry.precision:.1%}", entry.count)
            for name, entry in result.per_class.items()
        ]
        print_table(class_rows, ("Predicted class", "Precision", "Accepted"))
    print_line(f"\nSaved {result.model}.")
    print_line(f"Next: promm predict IMAGES --model {shlex.quote(str(result.model))}", style="bold")

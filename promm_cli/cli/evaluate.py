from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import promm_cli
from promm_cli.cli import options
from promm_cli.cli.console import print_json, print_line, print_table

WORST_CLASS_COUNT = 5


def eval(
    data: Annotated[str, Argument(metavar="DATA", help="Labeled images: class directories or a label file.")],
    model: options.Model = None,
    compare: Annotated[
        str | None, Option(metavar="MODEL", help="Test whether the model is more accurate than this other one.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a report.")] = None,
    root: options.Root = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Score a model on labeled images."""
    result = promm_cli.evaluate(
        data, model=model, compare=compare, report=report, root=root, device=device, overwrite=overwrite
    )
    if json:
        return print_json(asdict(result))
    low, high = result.interval
    print_table(
        [
            ("Accuracy", f"{result.accuracy:.1%} (95% interval {low:.1%} to {high:.1%}) on {result.count} images"),
            ("Mean class accuracy", f"{result.mean_class_accuracy:.1%}"),
            ("Calibration error", f"{result.ece:.3f}"),
        ]
    )
    print_line()
    worst = sorted(result.per_class.items(), key=lambda item: item[1].accuracy)[:WORST_CLASS_COUNT]
    rows = [(name, f"{score.accuracy:.1%}", score.count, score.mistaken_for) for name, score in worst]
    print_table(rows, ("Worst classes", "Accuracy", "Images", "Most confused with"))
    if comparison := result.comparison:
        from promm_cli.reporting.summary import COMPARISON_HEADLINES, describe_comparison

        difference = f"The difference is {100 * (comparison.difference or 0):+.1f} points."
        print_line(f"\n{COMPARISON_HEADLINES[comparison.verdict]}", style="bold")
        print_line(f"{difference} {describe_comparison(comparison, str(compare))}")
    if report:
        print_line(f"\nThe report is {report}.")

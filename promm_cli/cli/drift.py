from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import promm_cli
from promm_cli.cli import options
from promm_cli.cli.console import print_json, print_line, print_table

CLASS_ROW_COUNT = 10
IMAGE_ROW_COUNT = 5


def drift(
    data: Annotated[str, Argument(metavar="DATA", help="New images: a directory, archive or list. No label is used.")],
    model: options.Model = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a report with images.")] = None,
    root: options.Root = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Test whether new images are still like the model's target."""
    result = promm_cli.drift(data, model=model, report=report, root=root, device=device, overwrite=overwrite)
    if json:
        return print_json(result)
    print_line(result.verdict, style="bold")
    print_table(
        [
            ("Images", f"{result.count}, against {result.reference_count} of the target"),
            ("Test", f"p = {result.p_value:.2g}, effect size {result.effect_size:.2f} ({result.tests[0].statistic})"),
            ("Novel", f"{result.novel_fraction:.1%}, against {result.reference_novel_fraction:.1%}"),
        ]
    )
    print_line()
    shares = [(name, result.reference_class_prior[name], share) for name, share in result.class_prior.items()]
    shares.sort(key=lambda row: -abs(row[2] - row[1]))
    rows = [(name, f"{reference:.1%}", f"{share:.1%}") for name, reference, share in shares[:CLASS_ROW_COUNT]]
    print_table(rows, ("Class", "Target", "This batch"))
    print_line()
    images = [(image.path, f"{image.novelty:.1f}") for image in result.most_novel[:IMAGE_ROW_COUNT]]
    print_table(images, ("Most novel images", "Novelty"))
    print_line()
    for sentence in result.advice:
        print_line(sentence)
    if report:
        print_line(f"The report is {report}.")

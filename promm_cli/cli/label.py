from pathlib import Path
from typing import Annotated

from typer import Option

import promm_cli
from promm_cli.cli import options
from promm_cli.cli.console import print_line
from promm_cli.cli.suggest import GuessModel, RandomSeed


def label(
    tgt: options.Target,
    src: options.Source = None,
    model: GuessModel = None,
    classes: Annotated[str, Option(metavar="A,B,C", help="Classes to offer. The page can add more.")] = "",
    out: Annotated[Path, Option(metavar="FILE.csv", help="The label file to create or continue.")] = Path("labels.csv"),
    port: Annotated[int, Option(min=0, max=65535, help="A port of 127.0.0.1. 0 selects a free one.")] = 8001,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the page's address.")] = False,
    root: options.Root = None,
    recipe: Annotated[str | None, Option(help="The recipe of the teacher and of the page's last step.")] = None,
    seed: RandomSeed = 0,
    device: options.Device = "auto",
) -> None:
    """Label images in the browser while the model learns, and then train it."""
    result = promm_cli.label(
        tgt, src=src, model=model, classes=classes, out=out, port=port, no_browser=no_browser, root=root,
        recipe=recipe, seed=seed, device=device,
    )  # fmt: skip
    print_line(f"{result.path} has {result.label_count} labels." if result.label_count else "No image has a label yet.")
    if result.run:
        print_line(f"The model is {result.run.model}.")
    elif result.label_count:
        print_line(f"Next: pass it to `promm {'adapt' if model else 'fit'}` as --labels.", style="bold")

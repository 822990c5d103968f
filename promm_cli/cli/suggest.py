from pathlib import Path
from typing import Annotated

from typer import Option

import promm_cli
from promm_cli.cli import options
from promm_cli.cli.console import print_line

GuessModel = Annotated[
    str | None, Option("--model", metavar="MODEL", help="A trained model that gives the guesses, instead of --src.")
]
RandomSeed = Annotated[int, Option(min=0, help="Determines the random images.")]


def suggest(
    tgt: options.Target,
    out: Annotated[Path, Option(metavar="FILE.csv", help="The label file to create or add to.")],
    budget: Annotated[int, Option(min=0, help="How many more images to select for training.")] = 0,
    random: Annotated[int, Option(min=0, help="How many more to draw uniformly, for the accuracy estimate.")] = 0,
    src: options.Source = None,
    model: GuessModel = None,
    labels: Annotated[str | None, Option(metavar="DATA", help="Earlier labels, copied into the file.")] = None,
    root: options.Root = None,
    recipe: Annotated[str | None, Option(help="The recipe whose teacher selects the images.")] = None,
    seed: RandomSeed = 0,
    device: options.Device = "auto",
    overwrite: Annotated[
        bool, Option("--overwrite", help="Withdraw the file's unanswered suggestions. Labels always stay.")
    ] = False,
) -> None:
    """Select images to label in a spreadsheet, and write a contact sheet of them."""
    result = promm_cli.suggest(
        tgt, budget, out, src=src, model=model, labels=labels, random=random, root=root, recipe=recipe, seed=seed,
        device=device, overwrite=overwrite,
    )  # fmt: skip
    print_line(f"Wrote {result.path} with {len(result.images)} images to label. {result.sheet} shows them.")
    print_line("Next: fill in its label column, and pass it to `promm fit` or `promm adapt` as --labels.", style="bold")

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import promm_cli
from promm_cli.cli import options
from promm_cli.cli.console import print_json, print_line, print_table


def bench(
    benchmark: Annotated[str, Argument(help="domainnet, office-home, visda, office31, pacs or imageclef.")],
    method: Annotated[list[str] | None, Option(help="Repeat it to compare methods. cdan+e is one too.")] = None,
    study: Annotated[str | None, Option(help="leave-one-out, terms, prototypes, tau2 or shots.")] = None,
    task: Annotated[list[str] | None, Option(metavar="SRC:TGT", help="Default: the paper's tasks.")] = None,
    seeds: Annotated[int, Option(min=1, help="How many seeds, counting from --seed.")] = 1,
    shots: Annotated[int | None, Option(min=0, help="Default: the benchmark's, 3 or 0.")] = None,
    root: options.Root = None,
    download: options.Download = False,
    recipe: Annotated[str | None, Option(help="Default: the paper's settings for this benchmark.")] = None,
    backbone: options.Backbone = None,
    image_size: options.ImageSize = None,
    steps: options.Steps = None,
    set_: options.Set = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: runs/bench/<benchmark>.")] = None,
    resume: Annotated[bool, Option("--resume", help="Always on: repeating the command continues it.")] = True,
    overwrite: Annotated[bool, Option("--overwrite", help="Train finished runs again.")] = False,
    json: options.Json = False,
) -> None:
    """Run a paper's experiment, and print the results beside its figures."""
    result = promm_cli.bench(
        benchmark, methods=method or (), study=study, tasks=task or (), seeds=seeds, shots=shots, root=root,
        download=download, recipe=recipe, backbone=backbone, image_size=image_size, steps=steps,
        settings=options.parse_settings(set_), seed=seed, device=device, out=out, overwrite=overwrite,
    )  # fmt: skip
    if json:
        return print_json(result)
    header, *rows = result.results.table()
    print_table(rows, header)
    print_line(f"\n{result.results.caption}\nresults.md and results.csv are in {result.folder}.")

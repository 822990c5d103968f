import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import promm_cli
from promm_cli.cli import options
from promm_cli.cli.console import print_json, print_line, print_table

Public = Annotated[bool, Option("--public", help="Let anyone see and download it.")]
OverwriteRepo = Annotated[bool, Option("--overwrite", help="Replace the model and README of an existing repo.")]


def push(
    repo_id: Annotated[str, Argument(metavar="REPO_ID", help="owner/name on the Hugging Face Hub.")],
    model: Annotated[str, Option("--model", metavar="MODEL", help="A run directory, zoo name or Hub repo id.")],
    public: Public = False,
    terms: Annotated[str | None, Option(help="The training data's credit and terms, for the model card.")] = None,
    overwrite: OverwriteRepo = False,
    keep_provenance: Annotated[
        bool, Option("--keep-provenance", help="Also publish the labeled images' digests and the parent's repo id.")
    ] = False,
) -> None:
    """Publish a model to the Hub, privately unless --public."""
    url = promm_cli.push(
        repo_id, model, public=public, terms=terms, overwrite=overwrite, keep_provenance=keep_provenance
    )
    print_line(f"Pushed to {url}")


def pull(
    name: Annotated[str, Argument(metavar="NAME_OR_REPO_ID", help="A zoo name, or owner/name[@revision].")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Copy it here. Default: only cache it.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Download a model and its backbone, so that it works offline."""
    print_line(f"The model is in {promm_cli.pull(name, out=out, overwrite=overwrite)}.")
    print_line(f"Next: promm predict IMAGES --model {shlex.quote(str(out or name))}", style="bold")


def zoo(
    publish: Annotated[str | None, Option(metavar="ACCOUNT", help="Push every model to this Hub account.")] = None,
    public: Public = False,
    overwrite: OverwriteRepo = False,
    json: options.Json = False,
) -> None:
    """List the pretrained models."""
    entries = promm_cli.zoo()
    pushed = [
        promm_cli.push(f"{publish}/{entry.name}", entry.name, public=public, overwrite=overwrite)
        for entry in entries
        if publish
    ]
    if json:
        return print_json({"models": entries, "pushed": pushed})
    rows = [(e.name, e.classes, e.shots, f"{e.accuracy:.1%}", f"{e.baseline_accuracy:.1%}", e.terms) for e in entries]
    print_table(rows, ("Name", "Classes", "Shots", "Accuracy", "Probe", "Data terms"))
    for url in pushed:
        print_line(f"Pushed to {url}")

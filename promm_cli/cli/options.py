"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

TRAINING_PANEL = "Training"

Model = Annotated[
    str | None,
    Option(
        "--model",
        metavar="MODEL",
        help="A run directory, .onnx file, zoo name or Hub repo id. Default: PROMM_MODEL, else the latest run.",
    ),
]
Source = Annotated[
    list[str] | None, Option(metavar="DATA", help="Labeled images of another domain. Repeat it for several.")
]
Target = Annotated[str, Option(metavar="DATA", help="Images of the domain where the classifier will be used.")]
Shots = Annotated[int | None, Option(min=0, help="Draw this many labels a class from --tgt, and hide the others.")]
Labels = Annotated[
    str | None, Option(metavar="DATA", help="The labeled target images: a CSV file or class directories.")
]
NewClass = Annotated[
    list[str] | None, Option(metavar="NAME", help="A class that only the target has, though it looks like a typo.")
]
Root = Annotated[Path | None, Option(metavar="DIR", help="Where to look for bare names and listed paths.")]
Download = Annotated[bool, Option("--download", help="Download a benchmark without asking.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing output.")]


def _create_training_option(help: str, *names: str, **keywords: Any) -> Any:
    return Option(*names, help=help, rich_help_panel=TRAINING_PANEL, **keywords)


Recipe = Annotated[str | None, _create_training_option("auto (default), fast, small, full, paper or a .toml file.")]
Method = Annotated[
    str | None, _create_training_option("promm (default), or another such as source, mme or rot-consistency.")
]
Backbone = Annotated[
    str | None, _create_training_option("A timm model, such as resnet34.tv_in1k.", metavar="TIMM_NAME")
]
ImageSize = Annotated[int | None, _create_training_option("The side of the network's input.", metavar="PX")]
Steps = Annotated[int | None, _create_training_option("Default: by the size of the data.")]
Set = Annotated[
    list[str] | None, _create_training_option("Any recipe key, such as promm.tau2=0.4.", "--set", metavar="KEY=VALUE")
]
Seed = Annotated[int, _create_training_option("Decides the shots, the batches and the initial weights.", min=0)]
RunDirectory = Annotated[
    Path | None, _create_training_option("The run directory. Default: runs/<src>-<tgt>-<n>.", metavar="DIR")
]
Resume = Annotated[bool, _create_training_option("Continue the matching unfinished run.", "--resume")]


def parse_settings(assignments: list[str] | None) -> dict[str, Any]:
    from promm_cli.config.recipe import parse_assignment

    return dict(map(parse_assignment, assignments or ()))

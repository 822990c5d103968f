"""The options that `fit` and `adapt` share, and the recipe that they resolve to."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from promm_cli.artifacts.migrations import select_format_1_defaults
from promm_cli.artifacts.runs import Destination, read_resumed_identity
from promm_cli.config.recipe import RESUME_IGNORED_KEYS, TABLES, Recipe, load_recipe, validate_settings
from promm_cli.datasets.sources import find_data
from promm_cli.models.device import select_device
from promm_cli.training.methods import METHODS, get_method_class
from promm_cli.utils.errors import UsageError, format_suggestion
from promm_cli.utils.files import StrPath

RECIPE_FLAGS = ("method", "backbone", "image_size", "steps")
# With `auto`, these keys describe the frozen candidate alone.
ARCHITECTURE_KEYS = {"backbone", "stage_count", "frozen", "patch_features", "image_size", "crop", "alternative"}


class TrainingOptions(TypedDict, total=False):
    recipe: StrPath | None
    """The name of a bundled recipe, or a .toml file."""
    method: str | None
    """Overrides the recipe key of this name, as do `backbone`, `image_size` and `steps`."""
    backbone: str | None
    image_size: int | None
    steps: int | None
    settings: Mapping[str, Any]
    """Any recipe keys, dotted as for `--set`."""
    seed: int
    """Determines the shots, the batches and the initial weights."""
    device: str
    """auto, cpu, cuda, cuda:N or mps."""
    out: StrPath | None
    """The run directory. By default a new one under runs/."""
    resume: bool
    """Continue the matching unfinished run."""
    overwrite: bool
    """Replace the run in `out`."""


def collect_overrides(options: TrainingOptions) -> dict[str, Any]:
    if unknown := options.keys() - TrainingOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument '{min(unknown)}'")
    flags = {key: value for key, value in options.items() if key in RECIPE_FLAGS and value is not None}
    return {**options.get("settings", {}), **flags}


def read_resumed_defaults(destination: Destination) -> dict[str, Any]:
    """The recipe keys with which the unfinished run of an earlier release continues."""
    return select_format_1_defaults(read_resumed_identity(destination))


def resolve_candidates(
    options: TrainingOptions, resumed_defaults: Mapping[str, Any] | None = None
) -> tuple[Recipe, Recipe | None]:
    """The recipe of `fit`, and the alternative that the data may favor."""
    overrides = collect_overrides(options)
    # Keys that shape the model refer to one recipe, so without --recipe they select no `auto`.
    single = "full" if select_device(options.get("device", "auto")).type == "cuda" else "fast"
    shapes_model = (overrides.keys() & Recipe.model_fields.keys()) - RESUME_IGNORED_KEYS - {"precision"}
    name = options.get("recipe") or (single if shapes_model or resumed_defaults else "auto")
    recipe = resolve_recipe({**options, "recipe": name}, single, resumed_defaults)
    if not recipe.alternative:
        return recipe, None
    shared = {key: value for key, value in overrides.items() if key not in ARCHITECTURE_KEYS}
    alternative = resolve_recipe({"recipe": recipe.alternative, "settings": shared}, "small")
    if not (recipe.frozen and recipe.guided and alternative.self_training.rounds):
        raise UsageError(
            f"The recipe {recipe.name} compares a frozen, guided model with a self-training one. "
            "For other methods and models, pass --recipe fast, small, full or paper."
        )
    return recipe.model_copy(update={"name": "fast" if recipe.name == "auto" else recipe.name}), alternative


def resolve_recipe(options: TrainingOptions, default: str, inherited: Mapping[str, Any] | None = None) -> Recipe:
    """Every method's table is validated, and the selected method's is filled in with its defaults."""
    recipe = load_recipe(
        str(options.get("recipe") or default), {**(inherited or {}), **collect_overrides(options)}, default
    )
    method = get_method_class(recipe.method)
    for name, table in recipe.methods.items():
        if name not in METHODS:
            raise UsageError(f"Unknown recipe key '{name}'.{format_suggestion(name, [*METHODS, *TABLES])}")
        validate_settings(METHODS[name].Options, table, f"{name}.")
    for key in options.get("settings", {}):
        if (table_name := key.partition(".")[0]) in METHODS and table_name != recipe.method:
            hint = key.replace(table_name, recipe.method, 1)
            raise UsageError(f"The key {key} has no effect on the method {recipe.method}. Use {hint}, or remove it.")
    method_options = method.Options(**recipe.methods.get(recipe.method, {})).model_dump()
    return recipe.model_copy(
        update={"methods": {recipe.method: method_options}, "guided": recipe.guided and method.uses_teacher}
    )


def resolve_destination(
    options: TrainingOptions, data: Sequence[StrPath], labels: StrPath | None, root: StrPath | None
) -> Destination:
    """The run is named after `data`. Raises if it would replace an input, or files that promm did not write."""
    out = options.get("out")
    destination = Destination(
        name="-".join(Path(part).absolute().stem[:40] or "data" for part in data[-4:]),
        out=Path(out) if out else None,
        resume=options.get("resume", False),
        overwrite=options.get("overwrite", False),
        inputs=[find_data(part, root) for part in (*data, labels) if part is not None],
    )
    destination.check()
    return destination

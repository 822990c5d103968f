"""A recipe is every setting of a run, read from TOML."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from promm_cli.utils.errors import UsageError, format_name_list, format_suggestion
from promm_cli.utils.files import get_bundled_directory

Fraction = Annotated[float, Field(ge=0, le=1)]
Auto = Literal["auto"]
ImageSize = Annotated[int, Field(ge=16, le=2048)]
BatchSize = Annotated[int, Field(ge=2)]
Precision = Literal["auto", "fp32", "bf16", "fp16"]
# These keys do not affect the weights, so a run may resume with other values.
RESUME_IGNORED_KEYS = {"name", "image_memory_mb", "checkpoint_every", "log_every", "tensorboard", "report"}
IMAGE_SIZE = 224
# Smaller inputs, where their cost in accuracy has been measured.
FROZEN_IMAGE_SIZES = {"vit_small_patch14_dinov2.lvd142m": 196}


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class TeacherSettings(Settings):
    backbone: str
    image_size: ImageSize
    neighbours: PositiveInt
    spread: Annotated[float, Field(ge=0, lt=1)]
    shot_weight: PositiveFloat
    rounds: NonNegativeInt


class SelfTrainingSettings(Settings):
    rounds: NonNegativeInt
    block_count: NonNegativeInt
    dihedral: bool | Auto


TABLES: dict[str, type[Settings]] = {"teacher": TeacherSettings, "self_training": SelfTrainingSettings}


class Recipe(Settings):
    """`recipes/paper.toml` gives and explains every key."""

    name: str
    method: str
    guided: bool
    alternative: str

    backbone: str
    stage_count: NonNegativeInt
    pretrained: bool
    frozen: bool
    patch_features: bool | list[Fraction]
    image_size: ImageSize
    crop: Annotated[float, Field(gt=0, le=1)]
    neck_width: PositiveInt
    temperature: PositiveFloat

    steps: PositiveInt | Auto
    epochs: PositiveFloat
    min_steps: PositiveInt | Auto
    max_steps: PositiveInt
    head_steps: NonNegativeInt
    source_batch: BatchSize | Auto
    labeled_batch: BatchSize | Auto
    unlabeled_batch: BatchSize | Auto
    sample_source: bool
    match_resolution: bool
    balanced: bool
    flip: bool
    zoom: Annotated[float, Field(gt=0, le=1)]
    strong_views: PositiveInt | Auto

    optimizer: Literal["sgd", "adamw"]
    lr: PositiveFloat | Auto
    head_lr: PositiveFloat
    weight_decay: NonNegativeFloat
    schedule: Literal["inverse", "cosine", "step"]
    label_smoothing: Annotated[float, Field(ge=0, lt=1)]
    ema: Annotated[float, Field(ge=0, lt=1)]

    precision: Precision
    image_memory_mb: NonNegativeInt
    checkpoint_every: PositiveInt
    log_every: PositiveInt
    tensorboard: bool
    report: bool

    teacher: TeacherSettings
    self_training: SelfTrainingSettings
    methods: dict[str, dict[str, Any]]
    """The tables named after methods. Each method validates its own."""

    @property
    def public_name(self) -> str:
        """The name of a user's recipe is a file name, which a manifest never holds."""
        return self.name if (get_bundled_directory("recipes") / f"{self.name}.toml").exists() else "custom"


def validate_settings[S: BaseModel](model: type[S], values: Mapping[str, Any], prefix: str = "") -> S:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        detail = error.errors()[0]
        key = prefix + ".".join(map(str, detail["loc"][: 2 if detail["loc"][0] in TABLES else 1]))
        if detail["type"] == "extra_forbidden":
            known = [prefix + name for name in model.model_fields]
            known += [] if prefix else [f"{table}.{name}" for table in TABLES for name in TABLES[table].model_fields]
            hint = format_suggestion(key, known) or " A method's keys start with its name, as in promm.tau2."
            raise UsageError(f"Unknown recipe key '{key}'.{hint}") from None
        raise UsageError(f"Recipe key '{key}' cannot be {detail['input']!r}: {detail['msg'].lower()}.") from None


def load_recipe(name: str, overrides: Mapping[str, Any], default: str = "fast") -> Recipe:
    """`overrides` has dotted keys. A user's file that names no other recipe in `extends` starts from `default`."""
    values = _read_recipe_file(name, default)
    for dotted, value in overrides.items():
        for key in reversed(dotted.split(".")):
            value = {key: value}
        values = _merge_tables(values, value)
    if values.get("image_size") == "auto":
        values["image_size"] = FROZEN_IMAGE_SIZES.get(str(values["backbone"]) if values["frozen"] else "", IMAGE_SIZE)
    tables = {key for key, value in values.items() if isinstance(value, dict) and key not in Recipe.model_fields}
    methods = {key: values.pop(key) for key in sorted(tables)}
    return validate_settings(Recipe, {"methods": methods, **values, "name": Path(name).stem})


def parse_assignment(text: str) -> tuple[str, Any]:
    """`key=value` from `--set`. The value is TOML, or else plain text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise UsageError(f"--set takes key=value, such as checkpoint_every=20, not '{text}'.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def _read_recipe_file(name: str, default: str, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    is_user_file = name.lower().endswith(".toml")
    directory = children[-1].parent if children else Path()
    file = (directory / name).resolve() if is_user_file else get_bundled_directory("recipes") / f"{name}.toml"
    if not file.is_file():
        names = sorted(path.stem for path in get_bundled_directory("recipes").glob("*.toml"))
        raise UsageError(f"There is no recipe '{name}'. Give a .toml file or one of: {format_name_list(names, 20)}.")
    if file in children:
        raise UsageError(f"The recipe {name} extends itself.")
    try:
        values = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UsageError(f"{name} is not valid TOML in UTF-8: {error}.") from None
    parent = values.pop("extends", default if is_user_file else None)
    return _merge_tables(_read_recipe_file(str(parent), default, (*children, file)), values) if parent else values


def _merge_tables(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge_tables(base[key], value) if both_tables else value
    return merged


def flatten_recipe(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A resolved recipe with the dotted keys that `--set` takes."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        table_prefix = prefix if key == "methods" else f"{prefix}{key}."
        flat |= flatten_recipe(value, table_prefix) if isinstance(value, dict) else {prefix + key: value}
    return flat

"""Adaptation methods. To add one, write its file and list its class here."""

from promm_cli.config.recipe import Recipe
from promm_cli.training.methods.base import Method, MethodContext
from promm_cli.training.methods.cdan import Cdan
from promm_cli.training.methods.dann import Dann
from promm_cli.training.methods.ent import Ent
from promm_cli.training.methods.fixmatch import FixMatch
from promm_cli.training.methods.mcl import Mcl
from promm_cli.training.methods.mme import Mme
from promm_cli.training.methods.promm import ProMM
from promm_cli.training.methods.rot import Rot
from promm_cli.training.methods.rot_consistency import RotConsistency
from promm_cli.training.methods.source import Source
from promm_cli.utils.errors import UsageError, format_suggestion

METHODS: dict[str, type[Method]] = {
    "promm": ProMM,
    "rot-consistency": RotConsistency,
    "source": Source,
    "ent": Ent,
    "mme": Mme,
    "dann": Dann,
    "cdan": Cdan,
    "fixmatch": FixMatch,
    "mcl": Mcl,
    "rot": Rot,
}


def get_method_class(name: str) -> type[Method]:
    if name not in METHODS:
        raise UsageError(
            f"Unknown method '{name}'.{format_suggestion(name, METHODS)} Available methods: {', '.join(METHODS)}."
        )
    return METHODS[name]


def create_method(recipe: Recipe, context: MethodContext) -> Method:
    method_class = get_method_class(recipe.method)
    return method_class(method_class.Options(**recipe.methods[recipe.method]), context)

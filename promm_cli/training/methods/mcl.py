"""MCL: multi-level consistency learning (Yan et al., 2022), which ProMM extends."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat

from promm_cli.training.methods.promm import ProMM, ProMMOptions


class MclOptions(ProMMOptions):
    prototypes_from: Literal["target", "source"] = "source"
    t2: PositiveFloat = 1.0
    lambda_inter: NonNegativeFloat = 0.0
    batch_prototype: bool = False


class Mcl(ProMM):
    """ProMM with source prototypes, an unsharpened linear batch term, and no inter or prototype batch term."""

    Options = MclOptions
    requires_source = True
    uses_teacher = False

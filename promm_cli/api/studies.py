"""The rows of a benchmark table: methods, or the variants of one of ProMM's studies."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

from promm_cli.utils.errors import UsageError

TERMS = ("intra", "inter", "batch")
STUDIES = ("leave-one-out", "terms", "prototypes", "tau2", "shots")


@dataclass(frozen=True)
class Variant:
    label: str
    method: str
    shots: int
    settings: dict[str, Any] = field(default_factory=dict)
    published_as: str | None = None


def make_method_variant(name: str, shots: int) -> Variant:
    if name == "cdan+e":
        return Variant(name, "cdan", shots, {"cdan.entropy_weights": True}, name)
    return Variant(name, name, shots, {}, name)


def list_study_variants(study: str, methods: Sequence[str], shots: int) -> list[Variant]:
    def make_promm_variant(label: str, **settings: Any) -> Variant:
        return Variant(label, "promm", shots, {f"promm.{key}": value for key, value in settings.items()})

    def make_ablation(terms: Sequence[str]) -> Variant:
        if not terms:
            return make_method_variant("promm", shots)
        return make_promm_variant(f"promm without {', '.join(terms)}", **{f"lambda_{term}": 0.0 for term in terms})

    match study:
        case "leave-one-out":
            return [make_ablation(terms) for count in (0, 1) for terms in combinations(TERMS, count)]
        case "terms":  # the paper's table 4
            return [make_ablation(terms) for count in (3, 2, 1, 0) for terms in combinations(TERMS, count)]
        case "prototypes":  # the paper's table 5
            return [
                make_promm_variant("linear, fixed prototypes", batch_prototype=False, momentum=1.0),
                make_promm_variant("prototype, updated", batch_linear=False),
                make_promm_variant("linear, updated", batch_prototype=False),
                make_promm_variant("both, fixed prototypes", momentum=1.0),
                make_ablation(()),
            ]
        case "tau2":
            return [make_promm_variant(f"tau2 = {tau2}", tau2=tau2) for tau2 in (0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.95)]
        case "shots":
            return [
                replace(make_method_variant(name, shot_count), label=f"{name}, {shot_count} shots")
                for name in methods
                for shot_count in (1, 3, 5, 10, 20)
            ]
    raise UsageError(f"--study takes one of: {', '.join(STUDIES)}; got '{study}'.")

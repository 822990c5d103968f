"""Adapt an image classifier to a new domain with three labels a class, or none."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from promm_cli.api.adapt import adapt
    from promm_cli.api.bench import bench
    from promm_cli.api.cache import cache
    from promm_cli.api.calibrate import calibrate
    from promm_cli.api.demo import demo
    from promm_cli.api.drift import drift
    from promm_cli.api.evaluate import evaluate
    from promm_cli.api.export import export
    from promm_cli.api.fit import fit
    from promm_cli.api.hub import pull, push, zoo
    from promm_cli.api.label import label
    from promm_cli.api.load import load
    from promm_cli.api.predict import predict
    from promm_cli.api.serve import serve
    from promm_cli.api.suggest import suggest

from promm_cli.utils.errors import PrommError

__version__ = "0.1.0"
__all__ = [
    "PrommError",
    "adapt",
    "bench",
    "cache",
    "calibrate",
    "demo",
    "drift",
    "evaluate",
    "export",
    "fit",
    "label",
    "load",
    "predict",
    "pull",
    "push",
    "serve",
    "suggest",
    "zoo",
]


def __getattr__(name: str) -> Any:
    """Each job is imported on first use, so that only those that need torch pay for it."""
    if name not in __all__:
        raise AttributeError(f"module 'promm_cli' has no attribute '{name}'")
    module = "hub" if name in ("pull", "push", "zoo") else name
    return getattr(import_module(f"promm_cli.api.{module}"), name)

"""Prints the process-wide settings as JSON, before and after importing promm, `fit` and `predict`.

python record_process_state.py SOURCE TARGET
"""

import gc
import hashlib
import json
import logging
import os
import pickle
import pkgutil
import random
import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import torch
from data import SMALL_BATCHES, make_fit_options
from PIL import Image, ImageFile

# These change warnings filters or environment variables on import, which promm cannot prevent.
THIRD_PARTY_MODULES = ("timm", "ot", "sklearn", "scipy.stats", "matplotlib", "huggingface_hub", "torch._dynamo")
LIBRARY_PACKAGES = ("api", "inference", "training")


def compute_digest(value):
    return hashlib.sha256(pickle.dumps(value)).hexdigest()


def get_process_state():
    with ThreadPoolExecutor(1) as executor:
        new_thread_count = executor.submit(torch.get_num_threads).result()
    return {
        "python_rng": compute_digest(random.getstate()),
        "numpy_rng": compute_digest(np.random.get_state()),
        "torch_rng": compute_digest(torch.get_rng_state().tolist()),
        "thread_counts": [torch.get_num_threads(), new_thread_count],
        "cudnn": [torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32],
        "grad_enabled": torch.is_grad_enabled(),
        "environment": {name: compute_digest(value) for name, value in os.environ.items()},
        "warnings_filters": list(map(repr, warnings.filters)),
        "pillow": [Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES],
        "signal_handlers": [repr(signal.getsignal(number)) for number in (signal.SIGINT, signal.SIGTERM)],
        "logging": [logging.root.level, logging.root.manager.disable, len(logging.root.handlers)],
        "gc_thresholds": gc.get_threshold(),
    }


def main(source, target):
    for name in THIRD_PARTY_MODULES:
        import_module(name)
    torch.set_num_threads(3)  # differs from the 1 that promm uses internally
    states = {"initial": get_process_state()}

    promm_cli = import_module("promm_cli")
    for package in (import_module(f"promm_cli.{name}") for name in LIBRARY_PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    states["import"] = get_process_state()

    for recipe in ("fast", "full"):
        options = make_fit_options(recipe, SMALL_BATCHES | {"head_steps": 2, "report": recipe == "fast"}, steps=2)
        run = promm_cli.fit(source, target, shots=2, **options)
    states["fit"] = get_process_state()

    promm_cli.load(run.model, device="cpu").predict(target)
    states["predict"] = get_process_state()
    print(json.dumps(states))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Generated images, in which each class is a color plus noise, and options for short offline runs."""

import itertools
from pathlib import Path

import numpy as np
from PIL import Image

COLORS = {"berry": (200, 30, 40), "leaf": (40, 180, 60), "sky": (40, 70, 210), "sun": (230, 220, 40)}
CLASS_NAMES = ("berry", "leaf", "sky")
SHORT_RUN_OPTIONS = {"backbone": "test_resnet", "image_size": 32, "steps": 30, "device": "cpu"}
SMALL_BATCHES = {"source_batch": 6, "labeled_batch": 3, "unlabeled_batch": 6}
OFFLINE_SETTINGS = {"pretrained": False, "report": False, "teacher.backbone": "test_resnet", "teacher.image_size": 32}


def write_image(path, color, rng, fade=0.0):
    """`fade` is the fraction by which `color` is blended toward gray."""
    pixels = np.array(color) * (1 - fade) + 128 * fade + rng.normal(0, 10, 3) + rng.normal(0, 25, (40, 40, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    return path


def write_domain(directory, count, seed, fade=0.0, classes=CLASS_NAMES):
    rng = np.random.default_rng(seed)
    for name in classes:
        for index in range(count):
            write_image(Path(directory) / name / f"{name}{index:02}.png", COLORS[name], rng, fade)
    return Path(directory)


def write_shifted_task(directory):
    """Return a source and a target whose blue color cast makes a source-only classifier confuse classes."""
    rng = np.random.default_rng(0)
    for domain, cast in (("source", 0.0), ("target", 0.4)):
        for name, index in itertools.product(CLASS_NAMES, range(16)):
            color = (1 - cast) * np.array(COLORS[name]) + cast * np.array(COLORS["sky"])
            write_image(Path(directory, domain, name, f"{index}.png"), color, rng)
    return Path(directory, "source"), Path(directory, "target")


def write_striped_task(directory):
    """Classes that differ in shape alone. The target is red and has low contrast, which dominates frozen features."""
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:48, :48]
    for domain in ("source", "target"):
        for name, coordinate in (("horizontal", y), ("vertical", x)):
            (directory / domain / name).mkdir(parents=True)
            for index in range(16):
                pattern = np.sin(coordinate / rng.uniform(2, 4) + rng.uniform(0, 6))[..., None]
                pixels = 128 + 120 * pattern + np.zeros(3)
                if domain == "target":
                    pixels = rng.uniform((160, 30, 30), (225, 90, 90)) + 30 * pattern + rng.normal(0, 4, (48, 48, 3))
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(directory / domain / name / f"{index}.png")
    return directory / "source", directory / "target"


def make_fit_options(recipe="fast", settings=None, **options):
    """Return `fit` options for a short run that downloads nothing."""
    return {**SHORT_RUN_OPTIONS, "recipe": recipe, "settings": {**OFFLINE_SETTINGS, **(settings or {})}, **options}


def make_fit_flags(**options):
    options = make_fit_options(**options)
    settings = [f"--set={key}={str(value).lower()}" for key, value in options.pop("settings").items()]
    return [*settings, *(f"--{key.replace('_', '-')}={value}" for key, value in options.items())]


def read_weights(run):
    return (Path(run) / "model.safetensors").read_bytes()

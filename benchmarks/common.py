"""Shared benchmark helpers: tasks, data access, subprocess measurement and table output."""

import argparse
import csv
import itertools
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from promm_cli.datasets.sources import read_data
from promm_cli.utils.parallel import get_cpu_count

PACS = ("photo", "art_painting", "cartoon", "sketch")
OFFICE = ("amazon", "webcam", "dslr")
MAIN_TASKS = [(("photo",), "sketch"), (("photo",), "cartoon"), (("webcam",), "amazon"), (("ucmerced",), "rsscn7")]
FIELD_TASKS = [
    (("mnist",), "mnist_m"),
    (("deeppcb",), "pku"),
    (("pbc",), "bccd"),
    (("trashnet",), "realwaste"),
    (("aid",), "eurosat"),
    (("plantvillage",), "plantdoc"),
]
PACS_TASKS = [(tuple(source for source in PACS if source != target), target) for target in PACS]
OFFICE_TASKS = [((source,), target) for source, target in itertools.permutations(OFFICE, 2)]
SEEDS = (0, 1, 2)
DINO = "vit_small_patch14_dinov2.lvd142m"
BASELINE_SCRIPT = Path(__file__).absolute().with_name("plain.py")


def parse_arguments(description, sections=()):
    """Return the data directory and the names of the sections to run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the directory that holds the data sets")
    parser.add_argument("--only", nargs="+", choices=list(sections), default=list(sections))
    options = parser.parse_args()
    print(f"{get_cpu_name()}, {get_cpu_count()} cores", flush=True)
    return options.data.absolute(), options.only


def get_cpu_name():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    return next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.processor())


def find_domain(data_directory, name):
    return next(data_directory.glob(f"*/{name}"))


def group_by_class(directory, rng):
    """Return one list of samples per class. The classes and each list are shuffled."""
    samples = read_data(directory)
    class_names = sorted({sample.label for sample in samples})
    groups = [[sample for sample in samples if sample.label == label] for label in rng.permutation(class_names)]
    return [[group[index] for index in rng.permutation(len(group))] for group in groups]


def write_labels(path, samples):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *((sample.path, sample.label) for sample in samples)])
    return path


def print_header(title, tasks):
    names = [f"{sources[0] if len(sources) == 1 else 'rest'}→{target}" for sources, target in tasks]
    print(f"\n| {title} | {' | '.join(names)} | mean |\n|{'---|' * (len(tasks) + 2)}")


def print_row(name, values, scale=100, digits=1):
    """Print the mean of each task and their mean. `values` is [task_count, seed_count]."""
    means = scale * np.mean(values, axis=1)
    print(f"| {name} | {' | '.join(f'{value:.{digits}f}' for value in (*means, means.mean()))} |", flush=True)


def print_speedup(title, baseline_seconds, seconds):
    print(f"| {title} | {baseline_seconds:.1f} s | {seconds:.1f} s ({baseline_seconds / seconds:.2f}x) |", flush=True)


def use_empty_cache():
    os.environ["PROMM_CACHE"] = tempfile.mkdtemp(dir=Path.cwd())


class Measurement(NamedTuple):
    seconds: float
    peak_memory_gb: float
    stdout: str


def measure_python(*arguments):
    """Run Python with `arguments` in a subprocess. Exit with its stderr if it fails."""
    start_time = time.perf_counter()
    with tempfile.TemporaryFile("w+") as stderr:
        child = subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, stderr=stderr, text=True
        )
        stdout = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        stderr.seek(0)
        if status:
            raise SystemExit(stderr.read())
    return Measurement(time.perf_counter() - start_time, usage.ru_maxrss / 1e6, stdout)


def measure_promm(*arguments):
    return measure_python("-m", "promm_cli", *arguments)


def write_office_images(data_directory, directory, domains, count, class_count=None, size=None):
    """Write `count` Office-31 images, with the classes in turn. If too few exist, add mirrored copies."""
    samples = [sample for name in domains for sample in read_data(find_domain(data_directory, name))]
    class_names = sorted({sample.label for sample in samples})[:class_count]
    groups = [[sample for sample in samples if sample.label == name] for name in class_names]
    interleaved = [sample for one_per_class in itertools.zip_longest(*groups) for sample in one_per_class if sample]
    for index, sample in zip(range(count), itertools.cycle(interleaved)):
        image = Image.open(sample.path).convert("RGB")
        image = ImageOps.mirror(image) if index >= len(interleaved) else image
        (directory / sample.label).mkdir(parents=True, exist_ok=True)
        image.resize(size or image.size).save(directory / sample.label / f"{index}.jpg", quality=92)
    return directory


def sample_images(directory, count):
    samples = read_data(directory)
    return [samples[index] for index in np.random.default_rng(0).permutation(len(samples))[:count]]


def copy_samples(samples, directory):
    for index, sample in enumerate(samples):
        (directory / sample.label).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(sample.path, directory / sample.label / f"{index}{sample.path.suffix}")
    return directory

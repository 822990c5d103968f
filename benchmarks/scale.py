"""Time and memory on generated data: `fit` at DomainNet's size and a tenth of it, and the teacher on 1M rows."""

import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from common import measure_promm
from PIL import Image

from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.adaptation.teacher import GraphTeacher
from promm_cli.config.recipe import load_recipe
from promm_cli.datasets.task import UNLABELED

CLASS_COUNT = 126


def measure_fit():
    """DINOv2-S at 28 px gives full-width features cheaply. The warm run measures everything except the backbone."""
    rng = np.random.default_rng(0)
    patterns = rng.uniform(0, 255, (CLASS_COUNT, 4, 4, 3)).repeat(4, axis=1).repeat(4, axis=2)
    print("| Images | Cold | Warm | Peak memory | Accuracy |\n|---|---|---|---|---|")
    for count in (10_000, 100_000):
        for index in range(count):
            domain = "source" if index < 0.7 * count else "target"
            pixels = patterns[index % CLASS_COUNT] * (1 if domain == "source" else 0.8) + rng.normal(0, 15, (16, 16, 3))
            (directory := Path(str(count), domain, f"c{index % CLASS_COUNT}")).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(directory / f"{index}.bmp")
        command = ["fit", "--root", count, "--src", "source", "--tgt", "target", "--shots", 3, "--recipe", "fast"]
        cold, warm = (measure_promm(*command, "--image-size", 28, "--seed", seed, "--json") for seed in (0, 1))
        accuracy = json.loads(warm.stdout)["accuracy"]
        memory_gb = max(cold.peak_memory_gb, warm.peak_memory_gb)
        print(
            f"| {count:,} | {cold.seconds:.0f} s | {warm.seconds:.0f} s | {memory_gb:.1f} GB | {accuracy:.1%} |",
            flush=True,
        )


def measure_teacher():
    print("\n| Rows of 384 features | Teacher | Peak memory | Accuracy |\n|---|---|---|---|")
    for count in (100_000, 1_000_000):
        torch.manual_seed(0)
        centers, true_labels = torch.randn(CLASS_COUNT, 384), torch.arange(count) % CLASS_COUNT
        source_labels = true_labels[:20_000]
        source = centers[source_labels] + 3 * torch.randn(len(source_labels), 384)
        centers += 0.5 * torch.randn_like(centers)
        target = torch.cat(
            [(centers[part] + 3 * torch.randn(len(part), 384)).half() for part in true_labels.split(50_000)]
        )
        labels = torch.where(torch.arange(count) < 3 * CLASS_COUNT, true_labels, UNLABELED)
        start_time = time.perf_counter()
        features = DomainFeatures(source, source_labels, target, CLASS_COUNT, pooled_width=384)
        probabilities = GraphTeacher(load_recipe("fast", {}).teacher, features).predict_probabilities(labels)
        seconds, memory_gb = time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        accuracy = (probabilities.argmax(1) == true_labels).float().mean()
        print(f"| {count:,} | {seconds:.0f} s | {memory_gb:.1f} GB | {accuracy:.1%} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        os.environ["PROMM_CACHE"] = "cache"
        for section in sys.argv[1:] or ("fit", "teacher"):
            {"fit": measure_fit, "teacher": measure_teacher}[section]()

"""Seeding torch's generators without changing them for the caller."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def use_seed(seed: int, device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        seed_generators(seed, device)
        yield


def seed_generators(seed: int, device: torch.device) -> None:
    # torch.manual_seed visits every accelerator, which takes longer than a step over cached features.
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.init()
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)

"""Collective operations under torchrun. In a single process, each is a no-op."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor


@contextmanager
def open_process_group(device: torch.device) -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or dist.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """Sum `tensor` over all ranks, in place."""
    if get_world_size() > 1:
        dist.all_reduce(tensor)
    return tensor


def broadcast_from_rank_zero[T](value: T) -> T:
    values = [value]
    if get_world_size() > 1:
        dist.broadcast_object_list(values, device=torch.device("cpu"))
    return values[0]

"""The checkpoint file: named tensors and JSON values, with a checksum."""

import json
import zlib
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from promm_cli.models.weights import save_tensors
from promm_cli.utils.errors import PrommError

VALUES_KEY = "plain"
CHECKSUM_KEY = "crc32"


def write_checkpoint(file: Path, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    tensors[VALUES_KEY] = torch.frombuffer(bytearray(json.dumps(values).encode()), dtype=torch.uint8)
    save_tensors({**tensors, CHECKSUM_KEY: torch.tensor(_compute_checksum(tensors))}, file)


def read_checkpoint(file: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        # Not memory-mapped: Windows cannot replace a mapped file with the next checkpoint.
        tensors = load(file.read_bytes())
        checksum = tensors.pop(CHECKSUM_KEY, None)  # format 1 has none
        if checksum is not None and int(checksum) != _compute_checksum(tensors):
            raise ValueError("checksum mismatch")
        return tensors, json.loads(tensors.pop(VALUES_KEY).numpy().tobytes())
    except (SafetensorError, ValueError, KeyError) as error:
        raise PrommError(f"The checkpoint {file} is damaged ({error}). Delete it to restart that run.") from None


def _compute_checksum(tensors: dict[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, checksum)
    return checksum

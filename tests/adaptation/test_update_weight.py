import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support.data import CLASS_NAMES, OFFLINE_SETTINGS, write_domain

import promm_cli
from promm_cli.adaptation.update_weight import compute_update_weight, measure_shift

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format-1"


def measure_relative_change(parent, child, prefix):
    before, after = (load_file(Path(run) / "model.safetensors") for run in (parent, child))
    names = [name for name in before if name.startswith(prefix) and before[name].is_floating_point()]
    before, after = (torch.cat([tensors[name].flatten() for name in names]) for tensors in (before, after))
    return float((after - before).norm() / before.norm())


@pytest.mark.parametrize("row_count", [1, 14, 150, 5000])
def test_sampling_noise_is_no_evidence_of_shift(row_count):
    novelty = 0.5 * torch.randn(100, row_count, generator=torch.Generator().manual_seed(0))
    assert sum(measure_shift(draw) > 0 for draw in novelty) <= 8
    assert all(measure_shift(draw + 2) == (row_count > 1) for draw in novelty)


def test_update_weight_grows_with_shift_images_and_labels():
    assert compute_update_weight(0, 100_000, 0, has_new_classes=False) == 0
    assert compute_update_weight(1, 14, 0, has_new_classes=False) < 0.01
    assert compute_update_weight(1, 3000, 0, has_new_classes=False) > 0.95
    assert compute_update_weight(0, 500, 100, has_new_classes=False) > 0.9


def test_adapt_on_one_class_of_own_domain_keeps_other_classes(run):
    target = write_domain("berries", 14, seed=7, fade=0.3, classes=CLASS_NAMES[:1])
    held_out = write_domain("held-out", 10, seed=8, fade=0.3)
    child = promm_cli.adapt(target, model=run.model, shots=0, settings={**OFFLINE_SETTINGS, "head_lr": 0.05})
    assert measure_relative_change(run.model, child.model, "head.") < 0.01
    expected = promm_cli.evaluate(held_out, model=run.model).accuracy
    assert promm_cli.evaluate(held_out, model=child.model).accuracy == expected


@pytest.mark.parametrize(("name", "prefix"), [("frozen", "head."), ("trained", "encoder.")])
def test_format_1_parent_barely_moves_on_few_images(name, prefix):
    parent = shutil.copytree(FORMAT_1_DIRECTORY / name, "parent")
    target = write_domain("night", 4, seed=4, fade=0.8)
    child = promm_cli.adapt(target, model=parent, shots=0, steps=5, settings={**OFFLINE_SETTINGS, "head_steps": 0})
    assert 0 < measure_relative_change(parent, child.model, prefix) < 0.002

import numpy as np
import pytest
import torch
from support.data import CLASS_NAMES

import promm_cli
from promm_cli.adaptation.cross_validation import NO_FOLD
from promm_cli.features.style_views import StyleAugmentation
from promm_cli.training.sampler import BatchSampler
from promm_cli.training.self_teacher import SelfTeacher, select_validation_folds


@pytest.mark.parametrize(("shots", "validated_count"), [(1, 0), (2, 0), (3, 1), (9, 6)])
def test_two_labels_per_class_enter_at_start(shots, validated_count):
    labels, folds = torch.arange(4).repeat_interleave(shots), (torch.arange(shots) % 3).repeat(4)
    assert (select_validation_folds(labels, folds) != NO_FOLD).sum() == 4 * validated_count


def test_label_is_not_sampled_before_it_is_predicted(source, target, monkeypatch):
    events, update, build_batch = [], SelfTeacher.update, BatchSampler.build_batch

    def record_predictions(teacher, step, model):
        update(teacher, step, model)
        events.append(("predicted", set(teacher.out_of_fold.any(dim=1).nonzero().flatten().tolist())))

    def record_rows(sampler, step, loaded):
        events.append(("sampled", set(sampler.get_rows(step).labeled.tolist())))
        return build_batch(sampler, step, loaded)

    monkeypatch.setattr(SelfTeacher, "update", record_predictions)
    monkeypatch.setattr(BatchSampler, "build_batch", record_rows)
    settings = {"pretrained": False, "report": False, "source_batch": 4, "unlabeled_batch": 4, "labeled_batch": 18}
    promm_cli.fit(source, target, shots=6, recipe="small", image_size=16, steps=6, settings=settings)
    predicted, sampled = set(), set()
    for kind, rows in events:
        assert kind == "sampled" or not (rows - predicted) & sampled
        (sampled if kind == "sampled" else predicted).update(rows)
    assert (len(predicted), len(sampled)) == (4 * len(CLASS_NAMES), 6 * len(CLASS_NAMES))


@pytest.mark.parametrize(("invert_probability", "sign"), [(0, 1), (1, -1)])
def test_style_views_keep_shape_and_follow_polarity(invert_probability, sign):
    pixels = torch.full((64, 48, 48, 3), 100, dtype=torch.uint8)
    pixels[:, :, 24:] = 150
    augmentation = StyleAugmentation(16, dihedral=False, invert_probability=invert_probability)
    views = augmentation.make_strong_view(pixels, np.random.default_rng(0)).float()
    edge = views[:, :, 12:].mean((1, 2, 3)) - views[:, :, :4].mean((1, 2, 3))
    assert views.shape == (64, 16, 16, 3) and (sign * edge > 0).float().mean() > 0.9

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from promm_cli.datasets.classes import Classes
from promm_cli.datasets.image_store import ImageStore
from promm_cli.datasets.near_duplicates import SIGNATURE_SIZE, NearDuplicateIndex, create_signature_store, group_domain
from promm_cli.datasets.samples import Sample
from promm_cli.datasets.task import build_domain


def find_groups(signatures, labels=None):
    size = len(signatures)
    labels = np.full(size, -1) if labels is None else labels
    return NearDuplicateIndex(np.asarray(signatures).clip(0, 255).astype(np.uint8), np.arange(size), labels).group_ids


def test_recompressed_resized_and_panned_copies_share_group(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for scene in range(8):
        image = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).resize((260, 260), Image.Resampling.BICUBIC)
        for offset in range(0, 10):
            image.crop((offset, 0, offset + 240, 240)).save(tmp_path / f"{scene}-{offset}.png")
        image.crop((0, 0, 240, 240)).resize((150, 150)).save(tmp_path / f"{scene}-small.jpg", quality=60)
    samples = create_signature_store().check([Sample(path) for path in tmp_path.iterdir()], "Reading")[0]
    domain = group_domain(build_domain(samples, Classes([])))
    pairs = {(sample.path.name[0], group) for sample, group in zip(domain.samples, domain.group_ids, strict=True)}
    assert len(pairs) == len(set(domain.group_ids)) == 8
    monkeypatch.setattr(ImageStore, "load_pixels", lambda *arguments: pytest.fail("signatures are cached"))
    assert (group_domain(domain).group_ids == domain.group_ids).all()


def test_similar_digits_stay_apart():
    images = (15 * load_digits().images).repeat(2, axis=1).repeat(2, axis=2)[..., None].repeat(3, axis=3)
    assert len(set(find_groups(images.reshape(-1, SIGNATURE_SIZE)))) >= len(images) - 2


def test_images_of_fixed_camera_stay_apart():
    rng = np.random.default_rng(0)
    assert len(set(find_groups(rng.uniform(0, 255, SIGNATURE_SIZE) + rng.normal(0, 2, (50, SIGNATURE_SIZE))))) == 50


def test_conflicting_labels_dissolve_group():
    rng, labels = np.random.default_rng(0), np.full(30, -1)
    signatures = rng.uniform(0, 255, (10, SIGNATURE_SIZE)).repeat(3, axis=0) + rng.normal(0, 2, (30, SIGNATURE_SIZE))
    labels[[0, 1, 3, 4]] = 0, 1, 0, 0
    groups = find_groups(signatures, labels)
    assert (len(set(groups[:3])), len(set(groups[3:6])), len(set(groups))) == (3, 1, 12)


def test_long_clip_in_shuffled_order_forms_one_group():
    rng = np.random.default_rng(0)
    start, end = rng.uniform(0, 255, (2, SIGNATURE_SIZE))
    frames = np.linspace(start, end, 100)[rng.permutation(100)]
    groups = find_groups(np.concatenate([frames, rng.uniform(0, 255, (100, SIGNATURE_SIZE))]))
    assert (len(set(groups[:100])), len(set(groups))) == (1, 101)

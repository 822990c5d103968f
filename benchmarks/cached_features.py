"""DINOv2-S features through the feature cache, so that the accuracy benchmarks encode each image once."""

from functools import cache

import numpy as np
from safetensors.torch import load_file

from promm_cli.api.preparation import create_extractor
from promm_cli.artifacts.manifest import WEIGHTS_FILE, read_manifest
from promm_cli.config.recipe import load_recipe
from promm_cli.datasets.classes import Classes
from promm_cli.datasets.sources import read_data
from promm_cli.datasets.task import sort_by_digest
from promm_cli.features.resolution import select_source_view
from promm_cli.models.classifier import Head
from promm_cli.models.device import select_hardware


@cache
def get_extractor():
    return create_extractor(load_recipe("fast", {"image_memory_mb": 0}), select_hardware(), seed=0)


@cache
def read_domain(directory):
    """The samples of `directory` in digest order, which is independent of the class."""
    return sort_by_digest(get_extractor().store.check(read_data(directory), "Reading")[0])


def extract_features(samples):
    return get_extractor().extract_features(samples, "Encoding")


def extract_task_features(source, target, matches_resolution=True):
    """The features of both domains, as `fast` encodes them."""
    extractor = get_extractor()
    view = select_source_view(source, target, extractor.store.preprocess.resize) if matches_resolution else "plain"
    return extractor.extract_features(source, "Encoding", view), extract_features(target)


def score_run(run, samples):
    """The accuracy of a `fast` run on `samples`."""
    manifest, tensors = read_manifest(run), load_file(run / WEIGHTS_FILE)
    head = Head(manifest.head, len(manifest.classes))
    head.load_state_dict({name: tensors[f"head.{name}"] for name in head.state_dict()})
    predicted = head.forward_in_chunks(extract_features(samples)).logits.argmax(dim=1).numpy()
    classes = Classes(manifest.classes)
    return np.mean(predicted == [classes.index(sample.label) for sample in samples])

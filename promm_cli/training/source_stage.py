"""The first stage of `small`, which uses no target label. Its results are cached, so a refit skips it."""

import copy
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from promm_cli.adaptation.source_sampling import select_source_rows
from promm_cli.artifacts.manifest import HeadSpec
from promm_cli.config.recipe import Recipe, Settings
from promm_cli.datasets.image_store import ImageStore
from promm_cli.datasets.images import Preprocess
from promm_cli.datasets.samples import Sample
from promm_cli.datasets.task import Task, build_domain
from promm_cli.features.extractor import FeatureExtractor
from promm_cli.features.feature_cache import FEATURE_VERSION
from promm_cli.features.style_views import StyleAugmentation
from promm_cli.models import distributed
from promm_cli.models.backbone import Encoder
from promm_cli.models.batch_statistics import encode_domain
from promm_cli.models.classifier import Classifier, Head
from promm_cli.models.runners import create_training_runner
from promm_cli.training.inputs import ImageInputs
from promm_cli.training.invariances import (
    MAX_TARGET_IMAGES,
    InvarianceProbe,
    Invariances,
    resize_pixels,
)
from promm_cli.training.loop import train_model
from promm_cli.training.methods.base import MethodContext
from promm_cli.training.methods.source import Source
from promm_cli.training.sampler import BatchParts, BatchSampler
from promm_cli.training.schedule import resolve_step_count
from promm_cli.training.seeding import use_seed
from promm_cli.training.state import Learner
from promm_cli.utils.cache import Cache

# Increment this when a change to the code changes a cached result of this module.
STAGE_VERSION = 2
# Views are cut from images this many times the input's size, so that zooming in keeps detail.
STORED_SIZE_FACTOR = 3
BATCH_SIZE = 32
SOURCE_STYLE_PROBABILITY = 0.5
# Where the polarity is unknown. A higher rate slows learning, and hides the polarity from the shots.
SOURCE_INVERT_PROBABILITY = 0.15
CACHE_KEY_FIELDS = {
    *("backbone", "pretrained", "stage_count", "image_size", "neck_width", "temperature", "balanced"),
    *("optimizer", "lr", "head_lr", "weight_decay", "schedule", "ema", "label_smoothing"),
}


class SourceStage:
    def __init__(self, task: Task, recipe: Recipe, extractor: FeatureExtractor, seed: int) -> None:
        """`extractor` holds the pretrained encoder. The labels of `task.target` are not read."""
        self._task, self._recipe, self._extractor, self._seed = task, recipe, extractor, seed
        self.store = create_view_store(recipe)
        self._probe_rows = select_source_rows(self._source_labels, task.class_count)

    def measure_source_accuracy(self) -> float:
        """The cross-validated accuracy of a probe on the pretrained CNN's features of `select_source_rows`."""
        return float(self._compute_cached(["accuracy"], lambda: b"%r" % self._probe.measure_source_accuracy()))

    @cached_property
    def invariances(self) -> Invariances:
        samples = self._task.target.samples[:MAX_TARGET_IMAGES]

        def compute_json() -> bytes:
            return self._probe.find_invariances(load_pixels(self.store, samples)).model_dump_json().encode()

        key = ["invariances", *(sample.digest for sample in samples)]
        found = Invariances.model_validate_json(self._compute_cached(key, compute_json))
        dihedral = self._recipe.self_training.dihedral
        return found if dihedral == "auto" else found.model_copy(update={"dihedral": dihedral})

    def create_augmentation(self, invert_probability: float) -> StyleAugmentation:
        """For source images."""
        dihedral, scale = self.invariances.dihedral, self.invariances.source_scale
        size = self._recipe.image_size
        return StyleAugmentation(
            size, dihedral, scale, SOURCE_STYLE_PROBABILITY, invert_probability, always_strong=True
        )

    def load_model(self) -> Classifier[Encoder]:
        """The model after training on the source alone. It is trained unless the cache holds it."""
        recipe, step_count = self._recipe, resolve_step_count(self._recipe, self._task)
        with use_seed(self._seed, self._extractor.hardware.device):
            spec = HeadSpec(inputs=self._extractor.width, width=recipe.neck_width, temperature=recipe.temperature)
            encoder = copy.deepcopy(self._extractor.encoder)
            encoder.keep_leading_blocks(recipe.self_training.block_count or None)
            model = Classifier(encoder, Head(spec, self._task.class_count))
            key = ["weights", self._seed, step_count, encoder.spec.block_count, self.invariances.model_dump()]
            model.load_state_dict(load(self._compute_cached(key, lambda: self._train_weights(model, step_count))))
        return model.eval()

    @property
    def _source_labels(self) -> Tensor:
        return torch.from_numpy(self._task.source.labels)

    @cached_property
    def _probe_pixels(self) -> Tensor:
        return load_pixels(self.store, self._task.source.select_samples(self._probe_rows.tolist()))

    @cached_property
    def _probe(self) -> InvarianceProbe:
        encoder = copy.deepcopy(self._extractor.encoder).move_to(self._extractor.hardware.device)
        return InvarianceProbe(encoder, self._probe_pixels, self._source_labels[self._probe_rows])

    def _train_weights(self, model: Classifier[Encoder], step_count: int) -> bytes:
        recipe, hardware, invariances = self._recipe, self._extractor.hardware, self.invariances
        model.encoder.move_to(hardware.device)
        pixels = resize_pixels(self._probe_pixels, recipe.image_size, invariances.source_scale)
        model.head.fit_standardization(encode_domain(model.encoder, pixels))
        augmentation = self.create_augmentation(0.0 if invariances.same_polarity else SOURCE_INVERT_PROBABILITY)
        inputs = ImageInputs(self._task.source.samples, self.store, augmentation, hardware.device)
        means = model.head.linear.weight.detach()
        method = Source(Settings(), MethodContext(step_count, means, means, recipe.label_smoothing))
        source_task = replace(self._task, target=build_domain([], self._task.classes))
        sampler = BatchSampler(
            source_task, BatchParts(inputs, inputs, inputs), method.required_views, BatchParts(BATCH_SIZE, 0, 0),
            recipe.balanced, None, self._seed,
        )  # fmt: skip
        runner = create_training_runner(model.encoder.net, hardware)
        learner = Learner(Classifier(model.encoder, model.head, runner), method)
        train_model(learner, sampler, recipe, hardware, "Training the CNN on the source")
        return save({name: tensor.contiguous() for name, tensor in model.state_dict().items()})

    def _compute_cached(self, key_values: Sequence[object], compute: Callable[[], bytes]) -> bytes:
        source, hardware = self._task.source, self._extractor.hardware
        values = [
            *(STAGE_VERSION, FEATURE_VERSION, self._extractor.keys.weights_digest, str(hardware)),
            *(self._recipe.model_dump(include=CACHE_KEY_FIELDS), distributed.get_world_size()),
            *(self._task.class_count, source.compute_digest(source.labeled_rows), *key_values),
        ]
        key, cache = f"source-stage/{hashlib.sha256(json.dumps(values).encode()).hexdigest()}", Cache()
        # All ranks must agree on whether to compute, and on the result, which decides what they train next.
        result = distributed.broadcast_from_rank_zero(dict(cache.get([key])).get(key))
        if result is None:
            result = distributed.broadcast_from_rank_zero(compute())
            cache.put({key: result})
        return result


def create_view_store(recipe: Recipe) -> ImageStore:
    size = recipe.image_size
    return ImageStore(Preprocess(size=size, resize=STORED_SIZE_FACTOR * size), recipe.image_memory_mb)


def load_pixels(store: ImageStore, samples: Sequence[Sample]) -> Tensor:
    return torch.from_numpy(np.stack([store.load_pixels(sample) for sample in samples]))

"""Novelty and drift: detection, false alarms and cost. The data directory also needs the six field tasks."""

import io
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from common import FIELD_TASKS, MAIN_TASKS, find_domain, parse_arguments, write_labels
from PIL import Image, ImageEnhance, ImageFilter
from sklearn.metrics import roc_auc_score

import promm_cli
from promm_cli.artifacts.monitoring import PIXEL_STATISTICS
from promm_cli.datasets.image_store import ImageStore, compute_sample_digest
from promm_cli.datasets.samples import Sample
from promm_cli.datasets.sources import read_data
from promm_cli.exporting.onnx_graph import build_onnx_graph, set_model_metadata
from promm_cli.features.extractor import FeatureExtractor
from promm_cli.inference.drift import run_drift_tests
from promm_cli.inference.torch_backend import TorchBackend
from promm_cli.models.calibrated_head import CalibratedHead
from promm_cli.models.device import select_hardware
from promm_cli.models.novelty import compute_pixel_statistics
from promm_cli.training.monitoring import fit_monitoring

SOURCES = {target: source for (source,), target in FIELD_TASKS + MAIN_TASKS}
# By default the other domain is the source, on which a model loses little accuracy.
OTHER_DOMAINS = SOURCES | {"cartoon": "sketch", "sketch": "cartoon"}
SMALL_TARGETS = ("pku",)
BATCH_SIZE = 150
SMALL_BATCH_SIZE = 50
MAX_IMAGE_COUNT = 1150
TRIAL_COUNT = 20
CORRUPTIONS = {
    "blur": lambda image: image.filter(ImageFilter.GaussianBlur(0.015 * min(image.size))),
    "dark": lambda image: ImageEnhance.Brightness(image).enhance(0.25),
}


@dataclass
class ImageSet:
    features: torch.Tensor
    images: np.ndarray
    labels: np.ndarray

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, rows):
        return ImageSet(self.features[rows], self.images[rows], self.labels[rows])


class Experiment:
    """A 3-shot fit on up to 1,000 target images, and 150 others that it never saw."""

    def __init__(self, data, target_name, recipe, directory):
        self.data, self.directory = data, directory
        self.samples = list_distinct_samples(find_domain(data, target_name))
        self.run = promm_cli.fit(
            find_domain(data, SOURCES[target_name]),
            write_labels(directory / "target.csv", self.samples[:-BATCH_SIZE]),
            shots=3,
            recipe=recipe,
            dataset="none",
            settings={"report": False} | ({"strong_views": 8} if recipe == "fast" else {}),
            out=directory / "run",
        ).model
        self.backend = TorchBackend(self.run, precision="fp32")
        manifest = self.backend.manifest
        self.stored = (self.backend.model.novelty, manifest.monitoring)
        store = ImageStore(manifest.preprocess, 1000)
        self.extractor = FeatureExtractor(
            self.backend.model.encoder, select_hardware(), store, manifest.backbone.frozen
        )
        self.target = self.encode_samples(self.samples)
        self.held_out = self.target[-BATCH_SIZE:]

    def encode_samples(self, samples):
        store = self.extractor.store
        samples = store.check(samples, "Reading")[0]
        images = np.stack([store.preprocess.center_crop(store.load_pixels(sample)) for sample in samples])
        labels = np.array([sample.label for sample in samples])
        return ImageSet(self.extractor.extract_features(samples, "Encoding").float(), images, labels)

    def encode_images(self, images, labels):
        paths = [self.directory / f"{index}.png" for index in range(len(images))]
        for image, path in zip(images, paths, strict=True):
            image.save(path, compress_level=1)
        return self.encode_samples([Sample(path, label) for path, label in zip(paths, labels, strict=True)])

    def encode_domain(self, name):
        return self.encode_samples(list_distinct_samples(find_domain(self.data, name))[:400])

    def corrupt_held_out(self, transform):
        return [transform(Image.open(sample.path).convert("RGB")) for sample in self.samples[-BATCH_SIZE:]]

    @torch.no_grad()
    def predict(self, images):
        probabilities = self.backend.head(images.features, torch.from_numpy(images.images))[0].numpy()
        predicted = np.array(self.backend.manifest.classes)[probabilities.argmax(axis=1)]
        return np.mean(predicted == images.labels), probabilities.max(axis=1)

    def iterate_splits(self, rng):
        """Statistics, and ordinary images that they do not cover. A trained encoder cannot be split again."""
        yield self.stored, self.held_out
        for _ in range(TRIAL_COUNT - 1 if self.backend.manifest.backbone.frozen else 0):
            yield split_and_fit(self.target, rng)


def list_distinct_samples(directory):
    """In digest order, which is random and lets the tasks share cached features."""
    samples = map(compute_sample_digest, read_data(directory))
    return [sample for _, sample in sorted({sample.digest: sample for sample in samples}.items())][:MAX_IMAGE_COUNT]


def split_and_fit(images, rng):
    order = rng.permutation(len(images))
    rows = order[BATCH_SIZE:]
    reference = fit_monitoring(
        images.features[rows], np.ones((len(rows), 2)), np.arange(len(rows)), lambda row: images.images[rows[row]]
    )
    return reference, images[order[:BATCH_SIZE]]


def score_images(reference, images):
    pixel_statistics = compute_pixel_statistics(torch.from_numpy(images.images))
    return [output.numpy() for output in reference[0](images.features, pixel_statistics)]


def run_drift_test(reference, images):
    return run_drift_tests(*score_images(reference, images), reference[1])[0]


def measure_detection_rate(reference, images, batch_size, rng):
    batches = (images[rng.permutation(len(images))[:batch_size]] for _ in range(TRIAL_COUNT))
    return np.mean([run_drift_test(reference, batch).is_significant for batch in batches])


def make_frames():
    """Four blank frames, a black one with sensor noise, and five of noise."""
    rng, shape = np.random.default_rng(0), (480, 640, 3)
    frames = [np.full(shape, level) for level in (0, 128, 255, (60, 110, 70))]
    frames += [rng.normal(6, 2, shape), rng.normal(128, 30, shape), rng.integers(0, 256, shape[:2])]
    frames += [rng.integers(0, 256, size) for size in (shape, (224, 224, 3), (64, 64, 3))]
    return [Image.fromarray(frame.clip(0, 255).astype(np.uint8)) for frame in frames]


def measure_unknown_classes(experiment, target_name, rng):
    """AUROC, and the flagged fractions of ordinary and of unknown images."""
    if target_name in ("realwaste", "pku"):
        trials = [(experiment.stored, experiment.held_out, experiment.encode_domain(f"{target_name}-unknown"))]
    elif target_name in ("amazon", "cartoon"):
        target, trials = experiment.target, []
        classes = np.unique(target.labels)
        for _ in range(10):
            is_unknown = np.isin(target.labels, rng.choice(classes, round(len(classes) / 4), replace=False))
            trials.append((*split_and_fit(target[~is_unknown], rng), target[is_unknown]))
    else:
        return "not measured"
    results = []
    for reference, ordinary, unknown in trials:
        scores = [score_images(reference, images)[0] for images in (ordinary, unknown)]
        auroc = roc_auc_score(np.repeat([0, 1], [len(ordinary), len(unknown)]), np.concatenate(scores))
        results.append([auroc, *((values > 1).mean() for values in scores)])
    return "AUROC {:.3f}, flagged {:.1%} of ordinary and {:.1%} of unknown".format(*np.mean(results, axis=0))


def measure_task(experiment, target_name):
    rng, stored = np.random.default_rng(0), experiment.stored
    print(f"\n{target_name}: {len(experiment.target) - BATCH_SIZE} images in the fit")
    print(f"  unknown classes: {measure_unknown_classes(experiment, target_name, rng)}")
    frames = experiment.encode_images(make_frames(), [""] * 10)
    novelty, confidence = score_images(stored, frames)[0], experiment.predict(frames)[1]
    print(
        f"  frames: {(novelty > 1).sum()} of 10 flagged, novelty >= {novelty.min():.1f}, "
        f"confidence <= {confidence.max():.2f}"
    )
    splits = [
        (run_drift_test(reference, images).is_significant, (score_images(reference, images)[0] > 1).mean())
        for reference, images in experiment.iterate_splits(rng)
    ]
    alarms, flagged = np.transpose(splits)
    accuracy = experiment.predict(experiment.held_out)[0]
    print(
        f"  ordinary: accuracy {accuracy:.1%}, {alarms.sum():.0f} of {len(alarms)} alarms, {flagged.mean():.1%} novel"
    )
    measure_shift(experiment, OTHER_DOMAINS[target_name], experiment.encode_domain(OTHER_DOMAINS[target_name]))
    for name, corrupt in CORRUPTIONS.items():
        # Any significant test decides, so the pixel tests alone bound the detection rate, with no encoder pass.
        pixels = np.stack(
            [experiment.backend.manifest.preprocess(image) for image in experiment.corrupt_held_out(corrupt)]
        )
        tests = run_drift_tests(*score_images(stored, replace(experiment.held_out, images=pixels)), stored[1])
        test = next(test for test in tests if test.statistic in PIXEL_STATISTICS)
        print(f"  {name}, pixel tests alone: detected {test.is_significant}, effect size {test.effect_size:.2f}")


def measure_corruptions(experiment):
    for name, corrupt in CORRUPTIONS.items():
        measure_shift(
            experiment, name, experiment.encode_images(experiment.corrupt_held_out(corrupt), experiment.held_out.labels)
        )


def measure_shift(experiment, name, images):
    rng, stored = np.random.default_rng(0), experiment.stored
    (accuracy, confidence), test = experiment.predict(images), run_drift_test(stored, images[:BATCH_SIZE])
    rates = [measure_detection_rate(stored, images, size, rng) for size in (BATCH_SIZE, SMALL_BATCH_SIZE)]
    print(
        f"  {name} ({len(images)} images): accuracy {accuracy:.1%}, confidence {confidence.mean():.1%}, "
        f"effect size {test.effect_size:.2f} ({test.statistic}), "
        f"detected {rates[0]:.0%}, in batches of {SMALL_BATCH_SIZE} {rates[1]:.0%}",
        flush=True,
    )


def compare_cpu_times(functions, round_count):
    """Each function's CPU time relative to the first one's, as the median over interleaved rounds."""
    seconds = np.zeros((round_count + 1, len(functions)))
    for index in np.ndindex(seconds.shape):
        start_time = time.process_time()
        functions[index[1]]()
        seconds[index] = time.process_time() - start_time
    return np.median(seconds[1:] / seconds[1:, :1], axis=0).round(3)


def measure_cost(experiment, image_count, round_count):
    paths = [sample.path for sample in experiment.samples[:image_count]]
    backend, predictors = experiment.backend, {"torch": [], "ONNX": []}
    for detector in (None, backend.model.novelty):
        head = CalibratedHead(backend.model.head, backend.manifest.calibration.temperature, detector)
        predictors["torch"].append(predictor := promm_cli.load(experiment.run))
        predictor.backend.head = head
        graph = set_model_metadata(
            build_onnx_graph(backend.model.encoder, head, backend.manifest), backend.manifest, "fp32"
        )
        (path := experiment.directory / "model.onnx").write_bytes(graph.SerializeToString())
        predictors["ONNX"].append(promm_cli.load(path))
    for name, pair in predictors.items():
        ratios = compare_cpu_times(
            [lambda predictor=predictor: predictor.predict(paths) for predictor in pair], round_count
        )
        print(f"  {name}: CPU time with novelty relative to without: {ratios[1]}")
    contents = [path.read_bytes() for path in paths]
    images = [Image.open(path).convert("RGB") for path in paths]
    inputs = {
        "paths": paths,
        "bytes": contents,
        "file objects": [io.BytesIO(content) for content in contents],
        "PIL": images,
        "arrays": [np.asarray(image) for image in images],
    }
    predictor = predictors["ONNX"][1]
    ratios = compare_cpu_times([lambda items=items: predictor.predict(items) for items in inputs.values()], round_count)
    print(f"  ONNX: CPU time relative to paths: {dict(zip(inputs, ratios.tolist(), strict=True))}", flush=True)


def main():
    data, sections = parse_arguments(__doc__, (*SOURCES, "small", "corruptions", "cost"))
    runs = [(name, "fast") for name in SOURCES if name in sections]
    runs += [(name, "small") for name in SMALL_TARGETS if "small" in sections]
    for target_name, recipe in runs:
        with tempfile.TemporaryDirectory() as directory:
            experiment = Experiment(data, target_name, recipe, Path(directory))
            print(f"\nRecipe {recipe}", end="")
            measure_task(experiment, target_name)
            if "corruptions" in sections:
                measure_corruptions(experiment)
            if target_name == "pku" and "cost" in sections:
                measure_cost(experiment, *((4, 9) if recipe == "fast" else (256, 15)))


if __name__ == "__main__":
    main()

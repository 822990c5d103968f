"""The labeling page's latency, and a refit's time and memory, on generated features of DINOv2-S's width."""

import argparse
import io
import os
import resource
import shutil
import tempfile
import time
from contextlib import closing
from pathlib import Path
from threading import Thread

import numpy as np
import torch
from PIL import Image
from playwright.sync_api import sync_playwright

from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.config.recipe import load_recipe
from promm_cli.datasets.classes import Classes
from promm_cli.datasets.image_store import compute_sample_digest
from promm_cli.datasets.samples import Sample
from promm_cli.datasets.task import Task, build_domain
from promm_cli.labeling.answers import Answer
from promm_cli.labeling.app import create_app
from promm_cli.labeling.label_store import LabelStore
from promm_cli.labeling.labeling_task import LabelingTask
from promm_cli.labeling.learner import Learner
from promm_cli.labeling.random_sampling import RandomSampler
from promm_cli.labeling.refitter import SELECTED_ROW_COUNT
from promm_cli.labeling.session import LabelingSession
from promm_cli.serving.server import create_server, open_listener, resolve_address

CLASS_COUNT, SOURCE_COUNT, LABEL_COUNT, WIDTH, POOLED_WIDTH = 30, 1500, 300, 1536, 384
CLASSES = Classes(f"class {index}" for index in range(CLASS_COUNT))
KEY_COUNT, KEY_INTERVAL_MS = 30, 700
# Milliseconds from a key press until the next image is visible, and until the page shows the answer as saved.
TIME_KEY_PRESS = """async () => {
  const image = document.getElementById("question-image"), status = document.getElementById("save-status");
  const previous = image.src, start = performance.now();
  const waitUntil = async (isDone) => {
    do await new Promise(requestAnimationFrame); while (!isDone());
    return performance.now() - start;
  };
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "o", bubbles: true }));
  return Promise.all([
    waitUntil(() => image.src !== previous && image.complete && !image.classList.contains("loading")),
    waitUntil(() => status.textContent.startsWith("Saved")),
  ]);
}"""


def generate_features(count):
    torch.manual_seed(0)
    centers = torch.randn(CLASS_COUNT, WIDTH)

    def generate_rows(labels):
        return torch.cat([(centers[part] + 4 * torch.randn(len(part), WIDTH)).half() for part in labels.split(5000)])

    source_labels = torch.arange(SOURCE_COUNT) % CLASS_COUNT
    source = generate_rows(source_labels)
    centers += 0.5 * torch.randn_like(centers)
    target = generate_rows(torch.arange(count) % CLASS_COUNT)
    return DomainFeatures(source, source_labels, target, CLASS_COUNT, POOLED_WIDTH)


def create_task(samples):
    return Task(CLASSES, build_domain([], CLASSES), build_domain(samples, CLASSES), [])


def generate_answers(count):
    return {row: Answer(CLASSES.names[row % CLASS_COUNT], sampling="random") for row in range(count)}


def write_images(count):
    """JPEG files of 640 x 480 pixels. A trailing number makes their digests differ."""
    pixels = np.random.default_rng(0).integers(0, 255, (60, 80, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((640, 480)).save(buffer := io.BytesIO(), "JPEG")
    for index in range(count):
        (path := Path(f"{index}.jpg")).write_bytes(buffer.getvalue() + b"%d" % index)
        yield compute_sample_digest(Sample(path))


def measure_page(count=5000):
    task = create_task(write_images(count))
    store = LabelStore(Path("labels.csv"), task.target.samples, [], CLASSES)
    store.write_cells({row: {"label": answer.label} for row, answer in generate_answers(LABEL_COUNT).items()})
    job = LabelingTask(task, [], store, RandomSampler(task.target.samples, range(count), seed=0))
    session = LabelingSession(job, Learner(load_recipe("fast", {}).teacher, task), train_model=None)
    server = create_server(create_app(session, stop_server=None))
    with closing(session), open_listener(resolve_address("127.0.0.1", 0)) as listener, sync_playwright() as playwright:
        session.start_teacher("generated", lambda: generate_features(count))
        session.wait_until_idle()
        (thread := Thread(target=server.run, args=[[listener]])).start()
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"]).new_page()
        page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}/")
        page.wait_for_selector("#question")
        latencies = []
        for _ in range(KEY_COUNT):
            page.wait_for_timeout(KEY_INTERVAL_MS)
            latencies.append(page.evaluate(TIME_KEY_PRESS))
        server.should_exit = True
        thread.join()
    print(f"| From a key press, {count:,} images | Median | 90th percentile |\n|---|---|---|")
    for name, values in zip(("The next image is visible", "The answer is saved"), np.transpose(latencies), strict=True):
        print(f"| {name} | {np.median(values):.0f} ms | {np.quantile(values, 0.9):.0f} ms |")


def measure_seconds(function, *arguments):
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    function(*arguments)
    return time.perf_counter() - start_time, time.process_time() - start_cpu_time


def measure_refit(count, repeat_count):
    task = create_task(Sample(Path(str(index)), digest=f"{index:08}") for index in range(count))
    learner = Learner(load_recipe("fast", {}).teacher, task)

    def refit(answers):
        learner.select_rows(answers, learner.predict_classes(answers), SELECTED_ROW_COUNT)

    start_seconds = measure_seconds(learner.add_teacher, "generated", generate_features(count))
    refit_seconds = [measure_seconds(refit, generate_answers(LABEL_COUNT + index)) for index in range(repeat_count)]
    cells = [f"{wall:.2f} s ({cpu:.2f} CPU-s)" for wall, cpu in (start_seconds, np.median(refit_seconds, axis=0))]
    memory_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"| {count:,} | {' | '.join(cells)} | {memory_gb:.1f} GB |", flush=True)


def measure_refits():
    print("\n| Images | Building the teacher | Refit and selection | Peak memory |\n|---|---|---|---|")
    measure_refit(5000, repeat_count=3)
    measure_refit(100_000, repeat_count=1)


if __name__ == "__main__":
    sections = {"page": measure_page, "refit": measure_refits}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(sections), default=list(sections))
    with tempfile.TemporaryDirectory() as directory:
        os.environ["PROMM_CACHE"] = directory
        os.chdir(directory)
        for section_name in parser.parse_args().only:
            sections[section_name]()

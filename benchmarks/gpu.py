"""Every check and measurement that needs a GPU, most important first, as one table within `--timeout` seconds.

Each measurement runs in a subprocess. One that fails or times out is reported, and the others continue.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import torch
from common import (
    BASELINE_SCRIPT,
    DINO,
    FIELD_TASKS,
    PACS_TASKS,
    copy_samples,
    find_domain,
    get_cpu_name,
    group_by_class,
)

from promm_cli.utils.parallel import get_cpu_count

type Task = tuple[tuple[str, ...], str]

BENCHMARK_DIRECTORY = Path(__file__).absolute().parent
WORKER_SCRIPT = BENCHMARK_DIRECTORY / "gpu_worker.py"
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "`auto`": ("auto", {}),
    "`full`": ("full", {}),
    "`fast`": ("fast", {}),
    "`fast`, DINOv2-B": ("fast", {"backbone": "vit_base_patch14_dinov2.lvd142m"}),
    "`small`": ("small", {}),
    "`small`, 64 px, all blocks, 1,000 steps": (
        "small",
        {"image_size": 64, "self_training.block_count": 0, "steps": 1000},
    ),
}
PAPER_PACS_ACCURACY = 87.7
GPU_BYTES_PER_FIT = 10 * 10**9
TINY_BACKBONE = "resnet18.tv_in1k"
TINY_SETTINGS = {
    **{"backbone": TINY_BACKBONE, "image_size": 32, "teacher.backbone": TINY_BACKBONE, "teacher.image_size": 32},
    **{"steps": 10, "head_steps": 0, "source_batch": 4, "labeled_batch": 2, "unlabeled_batch": 4},
}


class MeasurementError(Exception):
    """The message replaces the measurement's result in the table."""


@dataclass(frozen=True)
class Benchmark:
    data: Path
    results: Path
    work_directory: Path
    is_tiny: bool
    seeds: Sequence[int]
    job_count: int
    deadline: float
    """A value of `time.monotonic`."""

    @property
    def device(self) -> str:
        return "cpu" if self.is_tiny else "cuda"

    def run_python(self, *arguments: object, environment: Mapping[str, str] | None = None) -> str:
        """Return the stdout of the subprocess."""
        if (timeout := self.deadline - time.monotonic()) <= 0:
            raise MeasurementError("not started before the timeout")
        command = [sys.executable, *map(str, arguments)]
        # With pipes, `run` could wait beyond the timeout for the subprocess's own workers to close them.
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            try:
                status = subprocess.run(
                    command, stdout=stdout, stderr=stderr, timeout=timeout, env=os.environ | dict(environment or {})
                ).returncode
            except subprocess.TimeoutExpired:
                raise MeasurementError("timed out") from None
            stdout.seek(0)
            stderr.seek(0)
            output, errors = stdout.read(), stderr.read()
        if status:
            print(output + errors, file=sys.stderr)
            last_line = (errors.strip() or output.strip()).rpartition("\n")[2]
            raise MeasurementError(f"failed with exit status {status}: {last_line}")
        return output

    def run_worker(self, command: str, environment: Mapping[str, str] | None = None, **options: Any) -> Any:
        argument = json.dumps({"device": self.device, **options}, default=str)
        return json.loads(self.run_python(WORKER_SCRIPT, command, argument, environment=environment))

    def get_domain(self, name: str) -> Path:
        try:
            directory = find_domain(self.data, name)
        except StopIteration:
            raise MeasurementError(f"no data set has the domain {name}") from None
        if not self.is_tiny:
            return directory
        subset = self.work_directory / "data" / directory.relative_to(self.data)
        if not subset.exists():
            groups = sorted(group_by_class(directory, np.random.default_rng(0)), key=lambda group: group[0].label)
            copy_samples([sample for group in groups[:2] for sample in group[:12]], subset)
        return subset

    def build_fit_options(self, task: Task, recipe: str, settings: Mapping[str, Any], shots: int) -> dict[str, Any]:
        return {
            "src": [self.get_domain(name) for name in task[0]],
            "tgt": self.get_domain(task[1]),
            "shots": shots,
            "recipe": recipe,
            "settings": {"report": False, **settings, **(TINY_SETTINGS if self.is_tiny else {})},
            "out": tempfile.mkdtemp(dir=self.work_directory),
        }

    def measure_accuracy(self, title: str, task: Task, seed: int, *fit_arguments: Any) -> float:
        """The accuracy is stored in `results`, so that a second run continues after a timeout."""
        file = self.results / (re.sub(r"\W+", "-", f"{title} {task[1]} {seed}").strip("-") + ".json")
        if not file.exists():
            environment = {"OMP_NUM_THREADS": str(max(1, get_cpu_count() // self.job_count))}
            options = self.build_fit_options(task, *fit_arguments)
            file.write_text(json.dumps(self.run_worker("fit", environment, seed=seed, **options)))
        return 100 * json.loads(file.read_text())["accuracy"]


def print_result(title: str, measure: Callable[[], str]) -> None:
    try:
        result = measure()
    except MeasurementError as error:
        result = f"**{error}**"
    print(f"| {title} | {result.replace('|', '/')} |", flush=True)


def measure_tests(benchmark: Benchmark) -> None:
    def run_tests() -> str:
        path = BENCHMARK_DIRECTORY.parent / "tests" / "test_cuda.py"
        return benchmark.run_python("-m", "pytest", "-q", "--tb=short", path).strip().rpartition("\n")[2]

    print_result("`tests/test_cuda.py`", run_tests)


def measure_onnx(benchmark: Benchmark) -> None:
    backbone = TINY_BACKBONE if benchmark.is_tiny else DINO
    options = benchmark.build_fit_options((("photo",), "cartoon"), "fast", {}, 3)
    model, images = benchmark.run_worker("fit", **options)["model"], options["tgt"].parent
    exports = {precision: benchmark.work_directory / f"{precision}.onnx" for precision in ("fp16", "fp32")}

    def measure_agreement(precision: str) -> str:
        result = benchmark.run_worker(
            "agreement", model=model, out=exports[precision], precision=precision, images=options["tgt"]
        )
        return "{agreement:.2%} of {count:,} labels, probabilities within {error:.1e}; {backend}".format(**result)

    def measure_forward() -> str:
        batch_count = 1 if benchmark.is_tiny else 100
        rates = benchmark.run_worker("forward", path=exports["fp16"], backbone=backbone, batch_count=batch_count)
        return "; ".join(f"{name} {rate:,.0f} ({rate / rates['timm fp32']:.1f}x)" for name, rate in rates.items())

    def measure_prediction() -> str:
        baseline = float(benchmark.run_python(BASELINE_SCRIPT, "predict", backbone, images))
        cells = [f"plain timm {baseline:.1f} s"]
        for name, path in (("fp16 export", exports["fp16"]), ("model directory", model)):
            environment = {"PROMM_CACHE": tempfile.mkdtemp(dir=benchmark.work_directory)}
            seconds, count = benchmark.run_worker("predict", environment, model=path, images=images)
            cells.append(f"{name} {seconds:.1f} s ({baseline / seconds:.1f}x)")
        return f"{count:,} images: {'; '.join(cells)}"

    print_result("fp16 export against torch in fp32", partial(measure_agreement, "fp16"))
    print_result("fp16 export, decoded images a second", measure_forward)
    print_result("`load` and `predict`, from files", measure_prediction)
    print_result("fp32 export against torch in fp32", partial(measure_agreement, "fp32"))


def print_accuracies(
    benchmark: Benchmark, variants: Mapping[str, tuple[str, dict[str, Any]]], tasks: Sequence[Task], shots: int
) -> None:
    """The fits share the GPU, since one alone is mostly limited by a CPU core."""
    tasks = tasks[:1] if benchmark.is_tiny else tasks

    def format_accuracies(futures_by_target: Mapping[str, list[Any]]) -> str:
        cells, accuracies = [], []
        for target, futures in futures_by_target.items():
            try:
                accuracies.append(mean(future.result() for future in futures))
                cells.append(f"{target} {accuracies[-1]:.1f}")
            except MeasurementError as error:
                cells.append(f"{target} **{error}**")
        return ", ".join(cells) + (f"; mean {mean(accuracies):.1f}" if len(accuracies) == len(tasks) else "")

    with ThreadPoolExecutor(benchmark.job_count) as executor:
        submit_fit = partial(executor.submit, benchmark.measure_accuracy)
        rows = {
            title: {
                task[1]: [submit_fit(title, task, seed, *variant, shots) for seed in benchmark.seeds] for task in tasks
            }
            for title, variant in variants.items()
        }
        for title, futures_by_target in rows.items():
            print_result(f"{title}, {shots} shots", partial(format_accuracies, futures_by_target))


def measure_field(benchmark: Benchmark) -> None:
    print_accuracies(benchmark, VARIANTS, FIELD_TASKS, 3)


def measure_pacs(benchmark: Benchmark) -> None:
    title = f"`rot-consistency` on PACS (published mean {PAPER_PACS_ACCURACY})"
    print_accuracies(benchmark, {title: ("pacs", {})}, PACS_TASKS, 0)


def measure_training(benchmark: Benchmark) -> None:
    step_count, size = (3, 32) if benchmark.is_tiny else (150, 224)

    def compute_step_ms(timestamps: Sequence[float]) -> float:
        """The first third of the steps is warm-up."""
        return 1000 * float(np.diff(timestamps[len(timestamps) // 3 :]).mean())

    domains = benchmark.get_domain("photo"), benchmark.get_domain("sketch")
    stdout = benchmark.run_python(BASELINE_SCRIPT, "train", *domains, size, step_count)
    baseline = compute_step_ms([float(line) for line in stdout.split()])
    print_result("ResNet-34 step, plain loop", lambda: f"{baseline:.1f} ms")

    def measure_step(memory_mb: int) -> str:
        settings = {"steps": step_count, "image_memory_mb": memory_mb}
        options = benchmark.build_fit_options((("photo",), "sketch"), "paper", settings, 3)
        step_ms = compute_step_ms(benchmark.run_worker("steps", **options))
        return f"{step_ms:.1f} ms ({baseline / step_ms:.1f}x)"

    print_result("ResNet-34 step, images exceed `image_memory_mb`", partial(measure_step, 0))
    print_result("ResNet-34 step, images fit in `image_memory_mb`", partial(measure_step, 2000))


# Each section has its weight's part of the remaining time, so a slow one cannot exclude those after it.
SECTIONS: dict[str, tuple[Callable[[Benchmark], None], int]] = {
    "tests": (measure_tests, 4),
    "onnx": (measure_onnx, 5),
    "field": (measure_field, 7),
    "pacs": (measure_pacs, 5),
    "training": (measure_training, 3),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds the data sets")
    parser.add_argument("--only", nargs="+", choices=list(SECTIONS), default=list(SECTIONS))
    parser.add_argument("--timeout", type=float, default=600, help="seconds for all sections together")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--jobs", type=int, help="concurrent fits; by default, as many as the cores and the GPU hold")
    parser.add_argument("--results", type=Path, default=Path("runs/gpu"), help="delete it after changing the code")
    parser.add_argument("--tiny", action="store_true", help="check this script on the CPU; the figures are meaningless")
    options = parser.parse_args()
    if not (options.tiny or torch.cuda.is_available()):
        parser.error("torch finds no CUDA device. Pass --tiny to check the script on the CPU.")
    return options


def select_job_count() -> int:
    return max(1, min(get_cpu_count() // 2, torch.cuda.get_device_properties(0).total_memory // GPU_BYTES_PER_FIT))


def main() -> None:
    options = parse_options()
    deadline = time.monotonic() + options.timeout
    device_name = "No GPU (--tiny)" if options.tiny else torch.cuda.get_device_name()
    print(f"{device_name}; {get_cpu_name()}, {get_cpu_count()} cores; torch {torch.__version__}")
    print("\n| Measurement | Result |\n|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["PROMM_CACHE"] = f"{directory}/cache"
        results = Path(directory) if options.tiny else options.results
        results.mkdir(parents=True, exist_ok=True)
        job_count = 1 if options.tiny else options.jobs or select_job_count()
        benchmark = Benchmark(
            options.data.absolute(), results, Path(directory), options.tiny, options.seeds, job_count, deadline
        )
        for index, name in enumerate(options.only):
            measure_section, weight = SECTIONS[name]
            fraction = weight / sum(SECTIONS[remaining][1] for remaining in options.only[index:])
            now = time.monotonic()
            try:
                measure_section(replace(benchmark, deadline=now + fraction * (deadline - now)))
            except MeasurementError as error:
                print(f"| The section `{name}` | **{error}** |", flush=True)


if __name__ == "__main__":
    main()

import shlex
from typing import TYPE_CHECKING, Annotated

from typer import Option

import promm_cli
from promm_cli.cli import options
from promm_cli.cli.console import print_json, print_line, print_table

if TYPE_CHECKING:
    from promm_cli.api.training_run import RunResult
    from promm_cli.artifacts.manifest import Candidate


def fit(
    tgt: options.Target,
    src: options.Source = None,
    shots: options.Shots = None,
    labels: options.Labels = None,
    new_class: options.NewClass = None,
    root: options.Root = None,
    dataset: Annotated[str | None, Option(metavar="NAME", help="The benchmark that the names mean, or none.")] = None,
    download: options.Download = False,
    recipe: options.Recipe = None,
    method: options.Method = None,
    backbone: options.Backbone = None,
    image_size: options.ImageSize = None,
    steps: options.Steps = None,
    set_: options.Set = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    out: options.RunDirectory = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Train a classifier for the target from a labeled source, a few target labels, or both."""
    result = promm_cli.fit(
        src, tgt, shots=shots, labels=labels, new_classes=new_class or (), root=root, dataset=dataset,
        download=download, recipe=recipe, method=method, backbone=backbone, image_size=image_size, steps=steps,
        settings=options.parse_settings(set_), seed=seed, device=device, out=out, resume=resume, overwrite=overwrite,
    )  # fmt: skip
    print_run(result, json, "a probe on the labels alone")


def print_run(result: RunResult, json: bool, baseline: str, images: str = "IMAGES") -> None:
    if json:
        return print_json(result)
    from promm_cli.reporting.summary import ADAPTATION_HEADLINES, describe_calibration, describe_comparison

    rows = []
    for name, accuracy, estimate in (
        (f"This model ({result.method}, {result.recipe})", result.accuracy, result.estimate),
        (f"Baseline ({baseline})", result.baseline_accuracy, result.baseline_estimate),
    ):
        cell = f"{estimate.accuracy:.0%} ({estimate.low:.0%} to {estimate.high:.0%})" if estimate else "not estimated"
        rows.append((name, cell) if accuracy is None else (name, cell, f"{accuracy:.1%}"))
    print_line()
    print_table(rows, ("", "Estimated accuracy (90% interval)", "On the hidden labels")[: len(rows[0])])
    print_line()
    if len(result.candidates) > 1:
        print_line(f"Candidates: {', '.join(map(_describe_candidate, result.candidates))}.")
    if comparison := result.comparison:
        print_line(f"{ADAPTATION_HEADLINES[comparison.verdict]} {describe_comparison(comparison, 'the baseline')}")
    if result.estimate_advice and result.accuracy is None:
        print_line(result.estimate_advice)
    if result.calibration.basis == "none":
        print_line(describe_calibration(result.calibration))
    print_line(
        f"Saved {result.model} after {result.seconds:.0f} s."
        + (f" Its report is {result.report}." if result.report else "")
    )
    print_line(f"Next: promm predict {shlex.quote(images)} --model {shlex.quote(str(result.model))}", style="bold")


def _describe_candidate(candidate: Candidate) -> str:
    if candidate.accuracy is None:
        return candidate.recipe
    return f"{candidate.recipe} ({candidate.accuracy:.0%} of {candidate.label_count} held-out labels)"

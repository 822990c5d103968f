"""`auto` on the field tasks and on the four main tasks: accuracy, the choice of recipe, the estimate and the cost."""

import argparse
import json
import os
import tempfile
from pathlib import Path

import numpy as np
from cached_features import read_domain
from common import FIELD_TASKS, MAIN_TASKS, SEEDS, find_domain, measure_promm, print_header, print_row, write_labels

import promm_cli
from promm_cli.artifacts.manifest import read_manifest
from promm_cli.cli.process_settings import configure_allocator

WITHOUT_PROMM_TERMS = {f"promm.lambda_{term}": 0 for term in ("pseudo", "intra", "inter", "batch")}
VARIANTS = {
    "auto": ("auto", {}),
    "fast": ("fast", {}),
    "small": ("small", {}),
    "small-plain": ("small", WITHOUT_PROMM_TERMS),
}
HELD_OUT_FOLD_COUNT = 3


class Runs:
    """Fits on demand, and stores each result in `directory`, so that an interrupted benchmark continues."""

    def __init__(self, data, directory):
        self.data, self.directory = data, directory
        directory.mkdir(parents=True, exist_ok=True)

    def get_result(self, variant, task, shots, seed):
        file = self.directory / f"{variant}-{task[0][0]}-{task[1]}-{shots}-{seed}.json"
        if not file.exists():
            # A recipe that `auto` selected gives the same model when it is run alone, unless it distilled the CNN.
            result = self.get_result("auto", task, shots, seed) if variant in ("fast", "small") else {}
            if variant == "held-out":
                result = self._fit_and_evaluate(task, shots, seed)
            elif result.get("recipe") != variant or "distilled" in result["reason"]:
                with tempfile.TemporaryDirectory() as out:
                    result = self._fit_variant(variant, *self.find_domains(task), shots, seed, out)
            file.write_text(json.dumps(result))
        return json.loads(file.read_text())

    def _fit_variant(self, variant, source, target, shots, seed, out):
        recipe, settings = VARIANTS[variant]
        result = promm_cli.fit(
            source, target, shots=shots, seed=seed, recipe=recipe, settings={"report": False, **settings},
            dataset="none", kind="bench", out=out,
        )  # fmt: skip
        manifest = read_manifest(result.model)
        return {"recipe": result.recipe, "reason": manifest.selection_reason, **manifest.metrics.model_dump()}

    def _fit_and_evaluate(self, task, shots, seed):
        """Each seed holds out another fold, so over three seeds both accuracies are measured on the same images."""
        source, target = self.find_domains(task)
        samples = read_domain(target)
        held_out = samples[seed % HELD_OUT_FOLD_COUNT :: HELD_OUT_FOLD_COUNT]
        with tempfile.TemporaryDirectory() as directory:
            fit_file = write_labels(Path(directory, "fit.csv"), [s for s in samples if s not in held_out])
            result = self._fit_variant("auto", source, fit_file, shots, seed, model := Path(directory, "run"))
            evaluation = promm_cli.evaluate(write_labels(Path(directory, "held-out.csv"), held_out), model=model)
        return {**result, "held_out_accuracy": evaluation.accuracy}

    def find_domains(self, task):
        return [find_domain(self.data, name) for name in (task[0][0], task[1])]


def print_accuracy(runs, tasks, shots, seeds):
    results = [[runs.get_result("auto", task, shots, seed) for seed in seeds] for task in tasks]

    def collect(get_value):
        return [[get_value(result) for result in row] for row in results]

    print_header(f"{shots} shots", tasks)
    print_row("probe", collect(lambda result: result["baseline_accuracy"]))
    print_row("`auto`", collect(lambda result: result["accuracy"]))
    print_row("runs that select `small`", collect(lambda result: result["recipe"] == "small"), digits=0)
    print_row("calibration error", collect(lambda result: result["ece"]))
    estimated = [result for row in results for result in row if result["estimate"]]
    covered = sum(result["estimate"]["low"] <= result["accuracy"] <= result["estimate"]["high"] for result in estimated)
    print(f"The interval holds the accuracy in {covered} of {len(estimated)} runs with an estimate.")


def print_ablation(runs, tasks, shots, seeds):
    accuracies = {
        variant: np.array(
            [[runs.get_result(variant, task, shots, seed)["accuracy"] for seed in seeds] for task in tasks]
        )
        for variant in VARIANTS
    }
    print_header(f"Ablation, {shots} shots", tasks)
    for variant, values in accuracies.items():
        print_row(variant, values)
    print_row("the better of fast and small", np.maximum(accuracies["fast"], accuracies["small"]))


def print_held_out(runs, tasks, shots, seeds):
    results = [[runs.get_result("held-out", task, shots, seed) for seed in seeds] for task in tasks]
    print_header(f"A third of the target held out, {shots} shots", tasks)
    for title, key in (("images in the fit", "accuracy"), ("the other images", "held_out_accuracy")):
        print_row(title, [[result[key] for result in row] for row in results])


def print_cost(runs, tasks, shots, seeds):
    for task in tasks:
        source, target = runs.find_domains(task)
        for recipe in ("fast", "auto"):
            with tempfile.TemporaryDirectory() as directory:
                os.environ["PROMM_CACHE"] = f"{directory}/cache"
                flags = [f"--shots={shots}", f"--seed={seeds[0]}", f"--recipe={recipe}", f"--out={directory}/run"]
                cost = measure_promm("fit", "--src", source, "--tgt", target, "--dataset=none", *flags)
            print(f"{target.name}, cold {recipe}: {cost.seconds:.0f} s, {cost.peak_memory_gb:.1f} GB", flush=True)


def main():
    sections = {"accuracy": print_accuracy, "ablation": print_ablation, "held_out": print_held_out, "cost": print_cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds the data sets")
    parser.add_argument("--only", nargs="+", choices=list(sections), default=list(sections))
    parser.add_argument("--targets", nargs="+", help="default: every task")
    parser.add_argument("--shots", nargs="+", type=int, default=[3, 0, 10, 1], help="only accuracy uses all")
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--results", type=Path, default=Path("runs/field"), help="delete it after changing the code")
    options = parser.parse_args()
    configure_allocator()
    runs = Runs(options.data.absolute(), options.results)
    for section in options.only:
        for shots in options.shots if section == "accuracy" else options.shots[:1]:
            for group in (FIELD_TASKS, MAIN_TASKS) if section == "accuracy" else (FIELD_TASKS,):
                if tasks := [task for task in group if not options.targets or task[1] in options.targets]:
                    sections[section](runs, tasks, shots, options.seeds)


if __name__ == "__main__":
    main()

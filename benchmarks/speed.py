"""Times whole commands against plain.py's pass over the same images. Run it on an idle machine.

CLI times include the whole command. Python times, and their baselines, start after timm is imported.
"""

import csv
import io
import json
import os
import statistics
import tempfile
from functools import cache
from pathlib import Path

from common import (
    BASELINE_SCRIPT,
    DINO,
    find_domain,
    measure_promm,
    measure_python,
    parse_arguments,
    print_speedup,
    use_empty_cache,
    write_office_images,
)
from serving import measure_server

API_SCRIPT = """
import json, sys, time, timm, promm_cli
command, options, start_time = sys.argv[1], json.loads(sys.argv[2]), time.perf_counter()
if command == "predict":
    promm_cli.load(options["model"]).predict(options["data"])
else:
    getattr(promm_cli, "evaluate" if command == "eval" else command)(**options)
print(time.perf_counter() - start_time)
"""


def time_cli(command, **options):
    flags = [token for key, value in options.items() for token in (f"--{key}", value) if token != "--data"]
    return measure_promm(command, *flags).seconds


def time_python(command, **options):
    return float(measure_python("-c", API_SCRIPT, command, json.dumps(options, default=str)).stdout)


def time_baseline(*arguments):
    """For each interface, one time for each that plain.py prints."""
    total_seconds, _, stdout = measure_python(BASELINE_SCRIPT, *arguments)
    elapsed_times = [float(line) for line in stdout.split()]
    startup_seconds = total_seconds - elapsed_times[-1]
    return {time_cli: [startup_seconds + elapsed for elapsed in elapsed_times], time_python: elapsed_times}


def create_output_path(name="run"):
    return Path(tempfile.mkdtemp(dir="."), name)


@cache
def get_small_export():
    """The speed of a `small` model does not depend on its weights, so a short run is enough."""
    source, target = (find_domain(DATA_DIRECTORY, name) for name in ("deeppcb", "pku"))
    time_cli("fit", src=source, tgt=target, shots=3, recipe="small", steps=12, out="small")
    time_cli("export", model="small", out="small.onnx")
    return "small.onnx"


def measure_commands(title, image_count, timers, is_complete=False, **image_options):
    """70% of the images are the source. `is_complete` adds the commands whose time is that of encoding the target."""
    images, source_count = create_output_path("images"), image_count * 7 // 10
    source = write_office_images(DATA_DIRECTORY, images / "source", ["amazon"], source_count, **image_options)
    target_count = image_count - source_count
    target = write_office_images(DATA_DIRECTORY, images / "target", ["webcam", "dslr"], target_count, **image_options)
    baselines, small_export = time_baseline("predict", DINO, target, source), get_small_export()
    for timer in timers:
        print(f"\n| {title} | Baseline | {'CLI' if timer is time_cli else 'Python'} |\n|---|---|---|")
        (target_seconds, total_seconds), model = baselines[timer], create_output_path()
        training = {"tgt": target, "recipe": "fast", "shots": 2}
        use_empty_cache()
        print_speedup("`fit`, cold", total_seconds, timer("fit", src=source, out=model, **training))
        refit_seconds = timer("fit", src=source, out=create_output_path(), seed=1, **training)
        print_speedup("`fit` again, with other shots", total_seconds, refit_seconds)
        print_speedup("`predict` on the fit's target", target_seconds, timer("predict", data=target, model=model))
        print_speedup("`eval` on the fit's target", target_seconds, timer("eval", data=target, model=model))
        use_empty_cache()
        print_speedup("`predict` on the target, cold", target_seconds, timer("predict", data=target, model=model))
        if is_complete:
            adapt_seconds = timer("adapt", model=model, out=create_output_path(), **training)
            print_speedup("`adapt`, cold", target_seconds, adapt_seconds)
            use_empty_cache()
            suggest_seconds = timer("suggest", tgt=target, budget=10, out=create_output_path("labels.csv"))
            print_speedup("`suggest`, cold", target_seconds, suggest_seconds)
        print_speedup("`predict`, exported `small`", total_seconds, timer("predict", data=images, model=small_export))

    rows = csv.DictReader(io.StringIO(measure_promm("predict", images, "--model", small_export).stdout))
    seconds, rss_mb = measure_server(small_export, {Path(row["path"]): float(row["confidence"]) for row in rows})
    print_speedup(f"`serve`, exported `small`, MB {rss_mb}", baselines[time_python][1], seconds)


def measure_small():
    measure_commands("50 images", 50, [time_cli, time_python], is_complete=True, class_count=5)


def measure_usual():
    measure_commands("1,500 images", 1500, [time_cli])


def measure_large():
    measure_commands("5,000 images", 5000, [time_cli])


def measure_photos():
    measure_commands("50 photos of 12 megapixels", 50, [time_cli], class_count=5, size=(4000, 3000))


def measure_fixed_costs():
    print("\n| Fixed costs | Baseline | CLI |\n|---|---|---|")
    (baseline,) = time_baseline("export", DINO, "plain.onnx")[time_cli]
    seconds = time_cli("export", model="pacs-photo-sketch", out="model.onnx")
    print_speedup("`export`, against an unchecked one", baseline, seconds)
    image = next(find_domain(DATA_DIRECTORY, "dslr").rglob("*.jpg"))
    baseline = statistics.median(measure_python("-c", "import timm").seconds for _ in range(3))
    for arguments in (["--help"], ["zoo"], ["cache"], ["predict", image, "--model", "model.onnx"]):
        seconds = statistics.median(measure_promm(*arguments).seconds for _ in range(3))
        print_speedup(f"`{arguments[0]}`, against `import timm`", baseline, seconds)


if __name__ == "__main__":
    functions = (measure_small, measure_usual, measure_large, measure_photos, measure_fixed_costs)
    sections = {function.__name__.removeprefix("measure_"): function for function in functions}
    DATA_DIRECTORY, section_names = parse_arguments(__doc__, sections)
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        use_empty_cache()
        for name in section_names:
            sections[name]()

"""Times promm's training steps against plain.py's. Run it on an idle machine."""

import json
import os
import statistics
import tempfile
from itertools import pairwise

from common import BASELINE_SCRIPT, find_domain, measure_python, parse_arguments, print_speedup, use_empty_cache

STEP_SCRIPT = """
import json, sys, time, promm_cli
from promm_cli.cli.process_settings import configure_allocator
from promm_cli.training.state import TrainingState
configure_allocator()
finish_step = TrainingState.finish_step
TrainingState.finish_step = lambda state: (print(time.perf_counter()), finish_step(state))
promm_cli.fit(*sys.argv[1:3], shots=3, dataset="none", settings={"report": False}, **json.loads(sys.argv[3]))
"""


def time_steps(step_count, *arguments):
    """The seconds of each of the last `step_count` steps, less the first fifth as warm-up."""
    timestamps = [float(line) for line in measure_python(*arguments).stdout.split()][-step_count * 4 // 5 :]
    return [end - start for start, end in pairwise(timestamps)]


def measure_small(data):
    """promm's steps are those of a whole target stage. Only their mean includes the rebuilding of the teacher."""
    for names in (("deeppcb", "pku"), ("pbc", "bccd")):
        domains = [find_domain(data, name) for name in names]
        baseline = time_steps(50, BASELINE_SCRIPT, "train_small", *domains, 50)
        measured = time_steps(336, "-c", STEP_SCRIPT, *domains, json.dumps({"recipe": "small", "steps": 336}))
        for average in (statistics.median, statistics.mean):
            title = f"1,000 {average.__name__} steps of `small`, {'→'.join(names)}"
            print_speedup(title, 1000 * average(baseline), 1000 * average(measured))


def measure_paper(data):
    domains, options = [find_domain(data, name) for name in ("pbc", "bccd")], {"image_size": 112, "steps": 5}
    baseline = time_steps(5, BASELINE_SCRIPT, "train", *domains, *options.values())
    measured = time_steps(5, "-c", STEP_SCRIPT, *domains, json.dumps({"recipe": "paper", **options}))
    print_speedup("A step of `paper`: ResNet-34, 144 images at 112 px", *map(statistics.mean, (baseline, measured)))


if __name__ == "__main__":
    sections = {"small": measure_small, "paper": measure_paper}
    data_directory, section_names = parse_arguments(__doc__, sections)
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        use_empty_cache()
        print("| Work | Baseline | promm |\n|---|---|---|")
        for name in section_names:
            sections[name](data_directory)

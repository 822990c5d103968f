"""`demo`: a complete fit on generated images."""

from promm_cli.api.fit import fit
from promm_cli.api.training_run import RunResult
from promm_cli.artifacts.run_index import RUNS_DIRECTORY
from promm_cli.datasets.digits import write_handwritten_digits, write_printed_digits
from promm_cli.utils import progress

IMAGE_DIRECTORY = RUNS_DIRECTORY / "demo-images"
SAMPLE_DIRECTORY = IMAGE_DIRECTORY / "try"


def demo(*, device: str = "auto") -> RunResult:
    """Adapt from printed digits to handwritten ones with three labels a class.

    Args:
        device: auto, cpu, cuda, cuda:N or mps.
    """
    write_printed_digits(IMAGE_DIRECTORY / "printed")
    write_handwritten_digits(IMAGE_DIRECTORY / "handwritten", SAMPLE_DIRECTORY)
    progress.note(f"Wrote printed and handwritten digits to {IMAGE_DIRECTORY}.")
    source, target = IMAGE_DIRECTORY / "printed", IMAGE_DIRECTORY / "handwritten"
    # The images are 64 px, and the shorter run keeps the demo within two minutes on two cores.
    return fit(source, target, shots=3, kind="demo", recipe="auto", image_size=84, steps=200, device=device)

import promm_cli
from promm_cli.cli import options
from promm_cli.cli.fit import print_run


def demo(device: options.Device = "auto", json: options.Json = False) -> None:
    """Run a complete fit on generated data: from printed digits to handwritten ones."""
    from promm_cli.api.demo import SAMPLE_DIRECTORY

    print_run(promm_cli.demo(device=device), json, "a probe on the labels alone", str(SAMPLE_DIRECTORY))

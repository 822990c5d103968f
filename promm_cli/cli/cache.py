from typing import Annotated

from typer import Option

import promm_cli
from promm_cli.cli import options
from promm_cli.cli.console import print_json, print_line


def cache(
    clear: Annotated[bool, Option("--clear", help="Delete the cached features and extracted archives.")] = False,
    json: options.Json = False,
) -> None:
    """Show or clear the cache. PROMM_CACHE moves it, and PROMM_CACHE_GB limits its features."""
    usage = promm_cli.cache(clear=clear)
    if json:
        return print_json(usage)
    print_line(f"{usage.path}: {usage.bytes / 1e6:.0f} MB of at most {usage.limit_bytes / 1e6:.0f} MB")
    print_line(f"Extracted archives: {usage.extracted_bytes / 1e6:.0f} MB")

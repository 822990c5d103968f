"""The `promm` process. Collecting torch's objects, as it is imported and again at exit, would take over a second."""

import atexit
import gc
import os
import sys

from promm_cli.cli.app import main


def run() -> None:
    status = 1

    # Registered before any library's handler, so it runs after them all, and only the final collection is skipped.
    @atexit.register
    def exit_without_collection() -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)

    gc.set_threshold(*gc.get_threshold()[:2], 200)
    try:
        main()
    except SystemExit as exit_request:
        status = int(exit_request.code or 0)
        raise


if __name__ == "__main__":
    run()

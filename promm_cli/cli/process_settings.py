"""Process-wide settings that the command line applies and the library leaves to its caller."""

import ctypes
import os
import platform
import warnings

from promm_cli.utils.parallel import get_cpu_count

# Parameter numbers from glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8


def configure_allocator() -> None:
    """Keep freed memory in the process. By default glibc unmaps large blocks, so each step page-faults them again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_ARENA_MAX, 4)


def limit_threads_to_cpu_quota() -> None:
    """torch and BLAS start a thread for each of the host's cores, which a container's quota then throttles."""
    if (cpu_count := get_cpu_count()) < (os.process_cpu_count() or 1):
        os.environ.setdefault("OMP_NUM_THREADS", str(cpu_count))


def disable_unused_pot_backends() -> None:
    """Without these variables, `import ot` also imports each of these libraries that is installed."""
    for backend in ("JAX", "TENSORFLOW", "CUPY"):
        os.environ.setdefault(f"POT_BACKEND_DISABLE_{backend}", "1")


def suppress_library_warnings() -> None:
    # POT has invalid escape sequences, which Python reports at import if the installer compiled no bytecode.
    warnings.filterwarnings("ignore", category=SyntaxWarning)
    # Pillow warns from 89 megapixels, and the decoder has its own limit.
    warnings.filterwarnings("ignore", message=r"Image size \(\d+ pixels\) exceeds limit")

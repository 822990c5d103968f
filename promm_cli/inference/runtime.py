"""Importing ONNX Runtime with its telemetry disabled."""

import os
import threading
from importlib import import_module
from typing import Any

TELEMETRY_VARIABLE = "ORT_DISABLE_TELEMETRY"
_environment_lock = threading.Lock()


def import_onnxruntime(module_name: str = "onnxruntime") -> Any:
    """The runtime reads `TELEMETRY_VARIABLE` once, during its import, so the environment is restored afterwards."""
    with _environment_lock:
        if TELEMETRY_VARIABLE in os.environ:
            return import_module(module_name)
        os.environ[TELEMETRY_VARIABLE] = "1"
        try:
            return import_module(module_name)
        finally:
            del os.environ[TELEMETRY_VARIABLE]

"""From a MODEL argument to a model on disk."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from promm_cli.artifacts.hub.pull import pull_repo
from promm_cli.artifacts.run_index import RUNS_DIRECTORY, find_latest_run, list_finished_runs
from promm_cli.artifacts.zoo import get_zoo_directory, load_zoo_entries
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, UsageError, format_suggestion
from promm_cli.utils.files import StrPath

REPO_ID_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*(@.+)?")


@dataclass(frozen=True)
class ResolvedModel:
    path: Path
    """A model directory, or an `.onnx` file."""
    public_name: str | None = None
    """Its zoo name or Hub repo id. A local model has none."""

    def require_directory(self, command: str) -> Path:
        if self.path.is_file():
            raise UsageError(f"`{command}` needs a run directory, a zoo name or a Hub repo, not the file {self.path}.")
        return self.path


def resolve_model(model: StrPath | None) -> ResolvedModel:
    """An existing path takes precedence over a zoo name or Hub repo id. None means `PROMM_MODEL` or the latest run."""
    if model is None:
        model = os.environ.get("PROMM_MODEL") or find_latest_run()
        progress.note(f"Using {model} ({'from PROMM_MODEL' if os.environ.get('PROMM_MODEL') else 'the latest run'}).")
    name, path = str(model), Path(model).expanduser()
    if path.is_file() and path.suffix.lower() != ".onnx":
        raise UsageError(f"{path} is not a model. Give a run directory, an .onnx file, a zoo name or a Hub repo id.")
    if path.exists():
        return ResolvedModel(path)
    if isinstance(model, str) and REPO_ID_PATTERN.fullmatch(name) and _looks_like_local_path(name):
        suggestion = format_suggestion(name, map(str, path.parent.glob("*")))
        raise PrommError(f"There is no model '{name}'.{suggestion} For the Hub repo of that name, pass {name}@main.")
    return resolve_published_model(name, allow_hub=isinstance(model, str))


def resolve_published_model(name: str, allow_hub: bool = True) -> ResolvedModel:
    """A zoo name or a Hub repo id, whatever local files exist."""
    entries = {entry.name: entry for entry in load_zoo_entries()}
    if name in entries:
        return ResolvedModel(get_zoo_directory(entries[name]), name)
    if allow_hub and REPO_ID_PATTERN.fullmatch(name):
        return ResolvedModel(pull_repo(name), name)
    suggestion = format_suggestion(name, [*entries, *map(str, list_finished_runs())])
    raise PrommError(f"There is no model '{name}'.{suggestion or ' `promm zoo` lists the pretrained ones.'}")


def _looks_like_local_path(name: str) -> bool:
    """A mistyped path must not be sent to the Hub, where it would leak the name or load a stranger's model."""
    path = Path(name)
    return "@" not in name and (path.suffix.lower() == ".onnx" or path.parent == RUNS_DIRECTORY or path.parent.is_dir())

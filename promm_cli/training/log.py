"""Training metrics: a JSON Lines file, and TensorBoard on request."""

import json
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from promm_cli.datasets.task import UNLABELED
from promm_cli.utils.errors import PrommError
from promm_cli.utils.files import write_atomically

METRICS_FILE = "metrics.jsonl"
LogRecord = dict[str, float]
PseudoLabelScorer = Callable[[np.ndarray, np.ndarray], float | None]
"""From target rows and their pseudo-labels to an accuracy. The caller provides it, as training has no hidden labels."""


class MetricsLog:
    def __init__(self, directory: Path, tensorboard: bool, scorer: PseudoLabelScorer) -> None:
        self.history: list[LogRecord] = []
        self._file = directory / METRICS_FILE
        self._scorer = scorer
        self._writer = None
        if tensorboard:
            if not find_spec("tensorboard"):
                raise PrommError("TensorBoard is not installed. Run `pip install tensorboard`.")
            from torch.utils.tensorboard import SummaryWriter

            self._writer = SummaryWriter(directory / "tensorboard")

    def reset_history(self, history: list[LogRecord]) -> None:
        """Replace the records, dropping those that were logged after the checkpoint."""
        self.history = list(history)
        write_atomically(self._file, "".join(json.dumps(record) + "\n" for record in history))

    def write_record(self, record: LogRecord, rows: np.ndarray, pseudo_labels: np.ndarray | None) -> None:
        if pseudo_labels is not None:
            assigned = pseudo_labels != UNLABELED
            record["pseudo_label_rate"] = float(assigned.mean())
            if (accuracy := self._scorer(rows[assigned], pseudo_labels[assigned])) is not None:
                record["pseudo_label_accuracy"] = accuracy
        self.history.append(record)
        with self._file.open("a") as file:
            file.write(json.dumps(record) + "\n")
        if self._writer:
            for name in record.keys() - {"step"}:
                self._writer.add_scalar(name, record[name], record["step"])

    def close(self) -> None:
        if self._writer:
            self._writer.close()

"""Saving changes to the answers, and reverting them."""

from dataclasses import dataclass

from promm_cli.labeling.answers import Answer, Answers
from promm_cli.labeling.label_store import LabelStore


@dataclass(frozen=True)
class Change:
    before: Answers
    after: Answers


class AnswerHistory:
    def __init__(self, store: LabelStore) -> None:
        self._store = store
        self._saved_answers: dict[int, Answer] = {}

    def save_answers(self, updates: Answers) -> Change:
        """On return, `updates` are on disk."""
        current = self._store.read_answers()
        before = {row: current.get(row, Answer()) for row in updates}
        cells_by_row = {row: self._store.format_changes(before[row], answer) for row, answer in updates.items()}
        if any(cells_by_row.values()):
            self._store.write_cells(cells_by_row)
        current = self._store.read_answers()
        after = {row: current.get(row, Answer()) for row in updates}
        self._saved_answers |= after
        return Change(before, after)

    def revert_change(self, change: Change) -> None:
        """A row that another tab or program has answered differently since then keeps that answer."""
        current = self._store.read_answers()
        reverted = {}
        for row, after in change.after.items():
            answer = current.get(row, Answer())
            if (answer.label, answer.is_skipped) == (after.label, after.is_skipped):
                reverted[row] = change.before[row]
        self.save_answers(reverted)

    def find_lost_answers(self) -> dict[int, Answer]:
        """Answers saved here that the file no longer has, as happens when a spreadsheet saves an older copy."""
        current = self._store.read_answers()
        return {
            row: answer
            for row, answer in self._saved_answers.items()
            if answer.is_given and not current.get(row, Answer()).is_given
        }

    def forget_lost_answers(self) -> None:
        for row in self.find_lost_answers():
            del self._saved_answers[row]

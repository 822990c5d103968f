"""The order in which the page asks about images."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

from promm_cli.datasets.samples import Sampling
from promm_cli.labeling.answers import Answer, Answers
from promm_cli.labeling.random_sampling import RandomSampler

RANDOM_INTERVAL = 4
QUEUE_LENGTH = 8
# The page shows the first question and has loaded the second, so a refit replaces neither.
PINNED_COUNT = 2


class QuestionQueue:
    """Unanswered rows of `suggest` come first. Then every RANDOM_INTERVAL-th question is a uniform draw."""

    def __init__(self, sampler: RandomSampler) -> None:
        self._sampler = sampler
        self._questions: dict[int, Sampling] = {}
        self._pinned_count = 0
        self._recent_samplings: deque[Sampling] = deque(["random"], maxlen=RANDOM_INTERVAL - 1)
        self._rejected_rows: dict[int, None] = {}
        self.unavailable_rows: set[int] = set()

    def update_questions(self, answers: Answers, selected_rows: Sequence[int]) -> dict[int, Sampling]:
        """The next rows, with how each was sampled. Once `selected_rows` are used up, all are random."""
        closed_rows = self.unavailable_rows | {row for row, answer in answers.items() if answer.is_given}
        pinned = [item for item in self._questions.items() if item[0] not in closed_rows][: self._pinned_count]
        pending = [(row, answer.sampling) for row, answer in answers.items() if answer.sampling]
        questions = {row: sampling for row, sampling in (*pinned, *pending) if row not in closed_rows}
        active_rows = chain(self._rejected_rows, selected_rows)
        while len(questions) < QUEUE_LENGTH:
            taken = {**dict.fromkeys([*questions, *self.unavailable_rows], Answer()), **answers}
            is_random_due = "random" not in [*self._recent_samplings, *questions.values()][1 - RANDOM_INTERVAL :]
            row = None if is_random_due else next((row for row in active_rows if row not in taken), None)
            if row is not None:
                questions[row] = "active"
            elif new_rows := [row for row in self._sampler.draw_rows(taken, 1) if row not in taken]:
                questions[new_rows[0]] = "random"
            else:
                break
        self._questions = dict(list(questions.items())[:QUEUE_LENGTH])
        # While the features are encoded, the page shows no question until the user asks for one.
        if selected_rows:
            self._pinned_count = PINNED_COUNT
        return self._questions

    def find_hidden_rows(self, answers: Answers) -> set[int]:
        """The rows that the grid must not offer. They include the random questions, which must have no guess."""
        answered_rows = (row for row, answer in answers.items() if answer.is_given or answer.sampling == "random")
        random_rows = (row for row, sampling in self._questions.items() if sampling == "random")
        return {*answered_rows, *random_rows, *self._rejected_rows, *self.unavailable_rows}

    def get_sampling(self, row: int) -> Sampling:
        return self._questions.get(row, "active")

    def find_passed_draws(self, row: int, answers: Answers) -> dict[int, Answer]:
        """The earlier answers that join the random sample because the draws up to `row` hit them."""
        drawn = self._sampler.draw_rows(answers, QUEUE_LENGTH)
        passed_rows = list(drawn)[: list(drawn).index(row)] if row in drawn else []
        return {passed: replace(answers[passed], sampling="random") for passed in passed_rows if passed in answers}

    def record_answer(self, sampling: Sampling) -> None:
        self._recent_samplings.append(sampling)
        self._pinned_count = PINNED_COUNT

    def restore_question(self, row: int, sampling: Sampling) -> None:
        self._questions = {row: sampling} | self._questions

    def reject_guesses(self, rows: Iterable[int]) -> None:
        """The teacher is wrong about `rows`, so they are asked before the selected ones."""
        self._rejected_rows |= dict.fromkeys(rows)

"""`suggest`: which target images to label."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from promm_cli.api.labeling_stages import (
    check_labeling_arguments,
    create_labeling_extractor,
    create_learner,
    list_labeling_files,
    load_parent_model,
    read_labeling_task,
)
from promm_cli.api.load import load
from promm_cli.api.teaching import encode_task
from promm_cli.api.training_options import resolve_candidates
from promm_cli.datasets.columns import use_columns
from promm_cli.datasets.samples import Sample
from promm_cli.datasets.sources import list_data_arguments
from promm_cli.labeling.answers import Answer, Answers
from promm_cli.labeling.guesses import Guesses
from promm_cli.labeling.label_store import LabelStore
from promm_cli.labeling.learner import Learner
from promm_cli.reporting.contact_sheet import SheetEntry, check_contact_sheet_path, write_contact_sheet
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, UsageError
from promm_cli.utils.files import StrPath


@dataclass(frozen=True)
class Suggestion:
    path: Path
    sheet: Path
    images: list[Path]
    """The new images to label: the most useful first, then the random ones."""


def suggest(
    tgt: StrPath,
    budget: int,
    out: StrPath,
    *,
    src: StrPath | Sequence[StrPath] | None = None,
    model: StrPath | None = None,
    labels: StrPath | None = None,
    random: int = 0,
    root: StrPath | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    recipe: StrPath | None = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
) -> Suggestion:
    """Add rows to fill in to a label file, and write a contact sheet beside it.

    Args:
        tgt: Images of the target domain. Its own labels are ignored.
        budget: The number of images to select for their use in training.
        out: The `.csv` label file. An existing one keeps its rows, labels and columns.
        src: Labeled images of another domain, which give guesses before any target image has a label.
        model: A trained model instead of `src`. The guesses are those of `predict`.
        labels: Earlier labels, which are copied into `out`.
        random: The number of further images to draw uniformly, for the accuracy estimate. They get no guess.
        root: The base directory of bare names and listed paths.
        path_column: The column of label tables that names the images. By default it is detected.
        label_column: The column of label tables that holds the classes. By default it is detected.
        recipe: The recipe whose teacher selects the images.
        seed: Determines the random images.
        device: auto, cpu, cuda, cuda:N or mps.
        overwrite: Withdraw the unanswered suggestions in `out`, instead of adding to them.
    """
    label_file, sheet, sources = Path(out), Path(out).parent / f"{Path(out).stem}.html", list_data_arguments(src)
    if min(budget, random) < 0 or budget + random == 0:
        raise UsageError(f"`suggest` needs a positive --budget or --random, got {budget} and {random}.")
    check_labeling_arguments(label_file, tgt, sources, model, root)
    check_contact_sheet_path(sheet)
    resolved_recipe, cnn_recipe = resolve_candidates({"recipe": recipe, "device": device})
    with use_columns(path_column, label_column):
        parent = load_parent_model(model, "suggest")
        listing = list_labeling_files(label_file, tgt, sources, parent, root, labels=labels)
        extractor = create_labeling_extractor(resolved_recipe, parent, device, seed)
        job = read_labeling_task(listing, extractor, seed)
    images = job.task.target.samples

    earlier = job.store.match_samples([*listing.listed, *listing.carried])
    earlier = {row: answer for row, answer in earlier.items() if not (overwrite and answer.is_pending)}
    _check_remaining_count(len(images) - len(earlier), budget + random, tgt)
    drawn = job.sampler.draw_rows(earlier, random)
    selected, guesses = [], None
    if budget:
        learner = create_learner(job.task, resolved_recipe, cnn_recipe, parent, device, seed)
        learner.add_teacher(extractor.encoder.spec.name, encode_task(extractor, job.task, resolved_recipe, parent)[1])
        if learner.alternative:
            _choose_better_teacher(learner, earlier)
        guesses = learner.predict_classes(earlier)
        selected = learner.select_rows(earlier | drawn, guesses, budget)

    predicted = _predict_names(selected, images, guesses, model, device)
    updates = {row: Answer(sampling="active") for row in selected} | drawn
    answers = updates | {row: answer for row, answer in earlier.items() if row not in updates}
    _write_outputs(job.store, sheet, images, job.store.match_samples(listing.listed), answers, predicted)
    return Suggestion(label_file, sheet, [images[row].path for row in updates if row not in earlier])


def _check_remaining_count(remaining_count: int, requested_count: int, tgt: StrPath) -> None:
    if not remaining_count:
        raise PrommError(f"There is nothing to select in {tgt}: every image is labeled, skipped or already suggested.")
    if requested_count > remaining_count:
        progress.warn(f"Only {remaining_count} distinct images are not yet labeled, skipped or suggested.")


def _choose_better_teacher(learner: Learner, answers: Answers) -> None:
    learner.group_near_duplicates()
    learner.choose_teacher(answers)
    if learner.add_alternative_teacher():
        learner.choose_teacher(answers)


def _predict_names(
    rows: list[int], images: Sequence[Sample], guesses: Guesses | None, model: StrPath | None, device: str
) -> dict[int, str | None]:
    if model is None or not rows:
        return {row: guesses.rank_class_names(row, 1)[0] if guesses else None for row in rows}
    # Cached features are rounded, so only the predictor itself decides near ties as `predict` does.
    predictions = load(model, device=device).predict([images[row].path for row in rows])
    return {row: prediction.best_guess for row, prediction in zip(rows, predictions, strict=True)}


def _write_outputs(
    store: LabelStore,
    sheet: Path,
    images: Sequence[Sample],
    listed: Answers,
    answers: Answers,
    predicted: dict[int, str | None],
) -> None:
    """Change the file from `listed` to `answers`. The sheet shows the unanswered suggestions of all rounds."""
    cells_by_row = {}
    for row in {**answers, **listed}:
        answer = answers.get(row, Answer())
        changes = store.format_changes(listed.get(row, Answer()), answer)
        if not answer.is_given and (changes or row in predicted):
            changes = {"predicted": predicted.get(row)} | changes
        if changes or answer.is_pending:
            cells_by_row[row] = changes
    row_numbers = store.write_cells(cells_by_row)
    pending_rows = [row for row, answer in answers.items() if answer.is_pending]
    entries = [SheetEntry(row_numbers[row], images[row].path, predicted.get(row)) for row in pending_rows]
    write_contact_sheet(sheet, store.file, sorted(entries))

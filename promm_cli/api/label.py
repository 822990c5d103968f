"""`label`: a local page on which a person labels target images while the model learns."""

import webbrowser
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from socket import socket
from threading import Thread

from promm_cli.api.adapt import adapt
from promm_cli.api.fit import fit
from promm_cli.api.labeling_stages import (
    check_labeling_arguments,
    create_labeling_extractor,
    create_learner,
    list_labeling_files,
    load_parent_model,
    read_labeling_task,
)
from promm_cli.api.teaching import encode_task
from promm_cli.api.training_options import TrainingOptions, resolve_candidates
from promm_cli.api.training_run import RunResult
from promm_cli.datasets.columns import use_columns
from promm_cli.datasets.sources import list_data_arguments
from promm_cli.labeling.app import create_app
from promm_cli.labeling.class_list import check_class_name
from promm_cli.labeling.session import LabelingSession
from promm_cli.serving.server import create_server, open_listener, resolve_address, run_until_stopped
from promm_cli.utils import progress
from promm_cli.utils.files import StrPath


@dataclass(frozen=True)
class LabelResult:
    path: Path
    label_count: int
    run: RunResult | None
    """The last model that was trained from the page."""


def label(
    tgt: StrPath,
    *,
    src: StrPath | Sequence[StrPath] | None = None,
    model: StrPath | None = None,
    classes: str | Sequence[str] = (),
    out: StrPath = "labels.csv",
    port: int = 8001,
    no_browser: bool = False,
    root: StrPath | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    recipe: StrPath | None = None,
    seed: int = 0,
    device: str = "auto",
) -> LabelResult:
    """Serve the labeling page on 127.0.0.1, until the page stops it or Ctrl-C.

    Args:
        tgt: Images of the target domain. Its own labels are ignored.
        src: Labeled images of another domain, which give classes, examples and the first guesses.
        model: A trained model instead of `src`. The page's last step then runs `adapt` instead of `fit`.
        classes: Further class names, as a list or separated by commas. The page can add more.
        out: The `.csv` label file. An existing one is continued, and keeps its rows and columns.
        port: The TCP port. 0 selects a free one.
        no_browser: Do not open the page in the default browser.
        root: The base directory of bare names and listed paths.
        path_column: The column of label tables that names the images. By default it is detected.
        label_column: The column of label tables that holds the classes. By default it is detected.
        recipe: The recipe of the teacher and of the last step.
        seed: Determines the random images, and is the seed of the last step.
        device: auto, cpu, cuda, cuda:N or mps.
    """
    label_file, sources, class_names = Path(out), list_data_arguments(src), _parse_class_names(classes)
    check_labeling_arguments(label_file, tgt, sources, model, root)
    options = TrainingOptions(recipe=recipe, seed=seed, device=device)
    resolved_recipe, cnn_recipe = resolve_candidates(options)

    def train_model(new_classes: list[str]) -> RunResult:
        if model is not None:
            return adapt(tgt, model=model, labels=label_file, new_classes=new_classes, root=root, **options)
        return fit(sources, tgt, labels=label_file, new_classes=new_classes, root=root, dataset="none", **options)

    with open_listener(resolve_address("127.0.0.1", port)) as listener, use_columns(path_column, label_column):
        parent = load_parent_model(model, "label")
        listing = list_labeling_files(label_file, tgt, sources, parent, root, declared_classes=class_names)
        for name in listing.declared_classes:
            check_class_name(name, (known for known in [*listing.base_classes, *class_names] if known != name))
        extractor = create_labeling_extractor(resolved_recipe, parent, device, seed)
        job = read_labeling_task(listing, extractor, seed)
        learner = create_learner(job.task, resolved_recipe, cnn_recipe, parent, device, seed)
        with closing(LabelingSession(job, learner, train_model)) as session:
            session.start_teacher(
                extractor.encoder.spec.name, lambda: encode_task(extractor, job.task, resolved_recipe, parent)[1]
            )
            _serve_page(session, listener, no_browser)
            label_count = session.get_state().counts.labeled
    return LabelResult(label_file, label_count, session.run)


def _parse_class_names(classes: str | Sequence[str]) -> list[str]:
    names = classes.split(",") if isinstance(classes, str) else classes
    return [name.strip() for name in names if name.strip()]


def _serve_page(session: LabelingSession[RunResult], listener: socket, no_browser: bool) -> None:
    def stop_server() -> None:
        server.should_exit = True

    server = create_server(create_app(session, stop_server))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    progress.note(f"Label the images at {url} (Ctrl-C stops; every answer is saved at once).")
    if not no_browser:
        # Opening some browsers blocks until they exit.
        Thread(target=webbrowser.open, args=[url], daemon=True).start()
    run_until_stopped(server, listener)

import shutil
import sys
from pathlib import Path
from threading import Event

import pytest
import torch
from support.data import CLASS_NAMES
from support.labeling import TIMEOUT_SECONDS, get_true_label, read_rows, wait_until, write_rows

import promm_cli
from promm_cli import PrommError
from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.adaptation.model_selection import Screening
from promm_cli.api import labeling_stages as stages
from promm_cli.api.teaching import encode_task
from promm_cli.artifacts.manifest import truncate_digest
from promm_cli.config.recipe import load_recipe
from promm_cli.labeling.candidate import Alternative
from promm_cli.labeling.class_list import ClassList
from promm_cli.labeling.learner import Learner
from promm_cli.labeling.session import LabelingSession
from promm_cli.utils import progress
from promm_cli.utils.files import compute_sha256


@pytest.fixture
def open_session(target, recipe):
    """Waits for the teachers, unless `before_features` is given, which is called in their thread."""
    sessions, resolved_recipe = [], load_recipe(str(recipe), {})

    def create_session(
        tgt=target,
        sources=(),
        classes=CLASS_NAMES,
        model=None,
        before_features=None,
        train_model=None,
        alternative=None,
    ):
        parent = stages.load_parent_model(model, "label")
        listing = stages.list_labeling_files(Path("labels.csv"), tgt, sources, parent, None, declared_classes=classes)
        extractor = stages.create_labeling_extractor(resolved_recipe, parent, "cpu", 0)
        job = stages.read_labeling_task(listing, extractor, 0)
        learner = stages.create_learner(job.task, resolved_recipe, None, parent, "cpu", 0)
        learner.alternative = alternative and alternative(job.task)

        def extract_features():
            if before_features:
                before_features()
            return encode_task(extractor, job.task, resolved_recipe, parent)[1]

        sessions.append(session := LabelingSession(job, learner, train_model))
        session.start_teacher("frozen", extract_features)
        if not before_features:
            session.wait_until_idle()
        return session

    yield create_session
    for session in sessions:
        session.close()


def answer_questions(session, count):
    questions = []
    for _ in range(count):
        questions.append(question := session.get_state().questions[0])
        session.answer_image(question.image.id, get_true_label(question.image.name))
    return questions


def read_labels():
    return {Path(row["path"]).name: row["label"] for row in read_rows("labels.csv") if row["label"]}


def count_labels(session):
    return {view.name: view.label_count for view in session.get_state().classes}


def test_every_fourth_question_is_random_and_has_no_guess(open_session, source):
    questions = answer_questions(open_session(sources=[source]), 12)
    assert [question.image.is_random for question in questions] == [False, False, False, True] * 3
    assert all(bool(question.guesses) != question.image.is_random for question in questions)
    assert read_labels() == {question.image.name: get_true_label(question.image.name) for question in questions}


def test_random_rows_are_those_that_suggest_draws(open_session, source, target, recipe):
    answer_questions(open_session(sources=[source]), 40)
    actual = {Path(row["path"]).name for row in read_rows("labels.csv") if row["sampling"] == "random"}
    expected = promm_cli.suggest(target, 0, "random.csv", random=len(actual), recipe=recipe).images
    assert len(actual) > 10 and actual == {path.name for path in expected}


def test_page_and_suggest_share_selection_and_guesses(open_session, source, target, recipe):
    promm_cli.suggest(target, 3, "suggested.csv", src=source, recipe=recipe)
    expected = [(Path(row["path"]).name, row["predicted"]) for row in read_rows("suggested.csv")]
    questions = open_session(sources=[source]).get_state().questions[:3]
    assert [(question.image.name, question.guesses[0]) for question in questions] == expected


def test_unanswered_suggestions_are_asked_first(open_session, target, recipe):
    images = promm_cli.suggest(target, 1, "labels.csv", random=2, recipe=recipe).images
    assert [question.image.name for question in answer_questions(open_session(), 3)] == [path.name for path in images]
    assert [row["sampling"] for row in read_rows("labels.csv")] == ["active", "random", "random"]


def test_teacher_learns_without_source(open_session):
    session = open_session()
    assert not session.get_state().questions[0].guesses
    answer_questions(session, 24)
    session.wait_until_idle()
    images = session.list_predicted_images("sky", 8).images
    assert [get_true_label(image.name) for image in images] == ["sky"] * 8


def test_answers_do_not_wait_for_features_or_refit(open_session, source, monkeypatch):
    has_features, may_refit = Event(), Event()

    monkeypatch.setattr(Learner, "predict_classes", lambda *arguments: may_refit.wait(TIMEOUT_SECONDS) and None)
    session = open_session(sources=[source], before_features=lambda: has_features.wait(TIMEOUT_SECONDS))
    assert all(question.image.is_random for question in answer_questions(session, 3))
    has_features.set()
    wait_until(lambda: session.get_state().teacher.encoding is None)
    answer_questions(session, 3)
    state = session.get_state()
    may_refit.set()
    assert state.counts.labeled == 6 and state.teacher.is_refitting


def test_failed_encoding_is_reported_and_labeling_continues(open_session):
    def fail_encoding():
        raise PrommError("Out of memory.")

    session = open_session(before_features=fail_encoding)
    session.wait_until_idle()
    answer_questions(session, 2)
    assert session.get_state().teacher.encoding.error == "Out of memory." and len(read_labels()) == 2


def test_close_interrupts_training(open_session):
    def train_forever(new_classes):
        with progress.track("Training", None) as advance:
            wait_until(lambda: advance(1))

    session = open_session(train_model=train_forever)
    session.start_training()
    status = wait_until(lambda: (training := session.get_state().training).done_count and training)
    session.close()
    assert status.error is None and session.run is None


def test_new_session_continues_and_never_asks_skipped_image(open_session):
    session = open_session()
    skipped = session.get_state().questions[0].image
    session.answer_image(skipped.id, None)
    asked = answer_questions(session, 3)
    resumed = open_session(classes=())
    assert set(count_labels(resumed)) == {"other", *read_labels().values()} - {"skip"}
    for name in CLASS_NAMES:
        resumed.add_class(name)
    asked += answer_questions(resumed, 68)
    assert len({question.image.id for question in asked} - {skipped.id}) == 71
    assert not resumed.get_state().questions and read_labels()[skipped.name] == "skip"


def test_skip_is_not_confused_with_class_named_skip(open_session, source):
    Path(shutil.copytree(source, "source"), "sky").rename("source/skip")
    session = open_session(sources=["source"], classes=())
    first, second = session.get_state().questions[:2]
    session.answer_image(first.image.id, None)
    session.answer_image(second.image.id, "skip")
    counts = open_session(sources=["source"], classes=()).get_state().counts
    assert (counts.labeled, counts.skipped) == (1, 1)


def test_undo_asks_again_and_keeps_later_edits(open_session):
    session = open_session()
    image = session.get_state().questions[0].image
    session.undo_step(session.answer_image(image.id, "sky"))
    assert not read_labels() and session.get_state().questions[0].image == image
    first_step, second_step = session.answer_image(image.id, "sky"), session.answer_image(image.id, "leaf")
    session.undo_step(first_step)
    assert read_labels() == {image.name: "leaf"}
    session.undo_step(second_step)
    assert read_labels() == {image.name: "sky"}


def test_grid_confirms_many_and_asks_about_rejected(open_session, source):
    session = open_session(sources=[source])
    random_ids = {question.image.id for question in session.get_state().questions if question.image.is_random}
    offered = [image for name in CLASS_NAMES for image in session.list_predicted_images(name, 99).images]
    assert len(offered) == 72 - len(random_ids) and not random_ids & {image.id for image in offered}
    rejected, answered, *accepted = session.list_predicted_images("leaf", 6).images
    session.answer_image(answered.id, "sky")
    step = session.confirm_images([image.id for image in (answered, *accepted)], "leaf", [rejected.id])
    assert read_labels() == {answered.name: "sky"} | {image.name: "leaf" for image in accepted}
    assert rejected.id in [question.image.id for question in session.get_state().questions[:4]]
    session.undo_step(step)
    assert read_labels() == {answered.name: "sky"}


def test_rename_merge_and_remove_classes(open_session, source):
    session = open_session(sources=[source], classes=["cloud", "unused"])
    image = session.get_state().questions[0].image
    session.answer_image(image.id, "cloud")
    session.undo_step(session.rename_class("cloud", "fog"))
    session.rename_class("cloud", "Cloud")
    session.remove_class("unused")
    assert count_labels(session) == {"berry": 0, "leaf": 0, "sky": 0, "Cloud": 1, "other": 0}
    with pytest.raises(PrommError, match="has 1 labels"):
        session.remove_class("cloud")
    session.rename_class("Cloud", "SKY")
    assert read_labels() == {image.name: "sky"} and "Cloud" not in count_labels(session)
    with pytest.raises(PrommError, match="defined by the source"):
        session.rename_class("sky", "air")


@pytest.mark.parametrize("name", ["", "skip", "N/A", "unknown", "a|b", "berry, leaf", "two\nlines", "['x']"])
def test_class_name_that_label_file_cannot_hold_is_refused(name):
    with pytest.raises(PrommError, match=r"class name|label file"):
        ClassList(CLASS_NAMES).add_name(name)


def test_class_that_turns_another_into_several_labels_is_refused():
    classes = ClassList([], ["plastic bottle", "plastic"])
    with pytest.raises(PrommError, match="'plastic bottle' as several labels"):
        classes.add_name("Bottle")


def test_class_names_survive_label_file(open_session):
    names = ["=1+1", 'a "b", c', "日本語", "<i>x</i>", "-5", "it's"]
    session = open_session(classes=())
    for name in names:
        session.answer_image(session.get_state().questions[0].image.id, session.add_class(name))
    assert count_labels(open_session(classes=())) == dict.fromkeys(names, 1) | {"other": 0}
    assert not any(label.startswith(("=", "-")) for label in read_labels().values())


def test_spreadsheet_edits_and_second_session_are_kept(open_session):
    first, second = open_session(), open_session()
    answer_questions(first, 2)
    rows = [row | {"note": "checked"} for row in read_rows("labels.csv")]
    rows[0]["label"] = "cloud"
    write_rows("labels.csv", rows)
    answer_questions(second, 1)
    answer_questions(first, 1)
    assert read_rows("labels.csv")[:2] == rows and len(read_labels()) == 4 and count_labels(first)["cloud"] == 1


def test_answers_that_stale_copy_overwrote_can_be_restored(open_session):
    session = open_session()
    answer_questions(session, 1)
    stale_rows = read_rows("labels.csv")
    answer_questions(session, 3)
    expected = read_labels()
    write_rows("labels.csv", [stale_rows[0] | {"note": "checked"}])
    assert session.get_state().counts.lost == 3
    session.resolve_lost_answers(restore=True)
    assert read_labels() == expected and read_rows("labels.csv")[0]["note"] == "checked"
    assert session.get_state().counts.lost == 0


def test_invalid_label_file_is_reported_and_left_unchanged(open_session):
    session = open_session()
    answer_questions(session, 1)
    valid_rows = read_rows("labels.csv")
    write_rows("labels.csv", [*valid_rows, {"path": "missing.png", "label": "sky"}])
    expected = Path("labels.csv").read_bytes()
    assert "missing.png" in session.get_state().file_error
    with pytest.raises(PrommError, match=r"missing\.png"):
        answer_questions(session, 1)
    assert Path("labels.csv").read_bytes() == expected
    write_rows("labels.csv", valid_rows)
    answer_questions(session, 1)
    assert session.get_state().file_error is None and len(read_labels()) == 2


def test_deleted_image_is_dropped_without_row(open_session, target):
    session = open_session(shutil.copytree(target, "copy"))
    image = session.get_state().questions[0].image
    session.find_image_path(image.id).unlink()
    with pytest.raises(PrommError, match="changed or deleted"):
        session.answer_image(image.id, None)
    assert answer_questions(session, 1)[0].image != image and len(read_rows("labels.csv")) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse these file names.")
def test_unlistable_file_names_are_excluded(open_session, target, caplog):
    paths = sorted(Path(shutil.copytree(target, "copy")).glob("sky/*"))
    for path, name in zip(paths, ["two\nlines.png", "caf\udce9.png", "a\\b.png"], strict=False):
        path.rename(path.with_name(name))
    assert open_session("copy").get_state().counts.images == 69 and "cannot list" in caplog.text


def test_estimate_appears_with_random_labels_and_tracks_accuracy(open_session, source):
    session = open_session(sources=[source])
    answer_questions(session, 3)
    session.wait_until_idle()
    assert session.get_state().teacher.estimate is None
    answer_questions(session, 37)
    session.wait_until_idle()
    state = session.get_state()
    assert state.teacher.estimate.label_count == state.counts.random and state.teacher.estimate.accuracy > 0.8


def test_model_guesses_as_predict_and_its_own_labels_give_no_estimate(open_session, run, target):
    digests = promm_cli.load(run.model).manifest.labeled_digests.split()
    seen = [path for path in target.glob("*/*") if truncate_digest(compute_sha256(path)) in digests]
    write_rows("labels.csv", [{"path": path, "label": get_true_label(path), "sampling": "random"} for path in seen])
    session = open_session(model=run.model)
    questions = [question for question in session.get_state().questions if question.guesses]
    expected = promm_cli.load(run.model).predict([session.find_image_path(q.image.id) for q in questions], top_k=3)
    assert [question.guesses for question in questions] == [[name for name, _ in p.top] for p in expected]
    assert len(seen) == 9 and len(questions) == 6 and session.get_state().teacher.estimate is None


def test_labels_overrule_wrongly_expected_alternative(open_session, source):
    def create_noise_alternative(task):
        noise = torch.randn(len(task.target), 19, generator=torch.Generator().manual_seed(0))
        features = DomainFeatures(noise[:0, 3:], torch.zeros(0, dtype=torch.int64), noise[:, 3:], 3, 16, noise[:, :3])
        return Alternative("noise", lambda *arguments: Screening(True, True, ""), lambda: features)

    session = open_session(sources=[source], alternative=create_noise_alternative)
    assert session.get_state().teacher.name == "noise"
    answer_questions(session, 20)
    session.wait_until_idle()
    assert session.get_state().teacher.name == "frozen"

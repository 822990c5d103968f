// What every view shows around itself: the save status, notices, counts and the estimate.
import { createEstimate, describeJob, formatCount } from "./components.js";
import { createButton, createElement, getElement, renderChildren } from "./dom.js";
import { notifyListeners, runAction, store } from "./store.js";

const createNotice = (text, ...buttons) =>
  createElement("div", { className: "notice" }, createElement("span", {}, text), buttons);

function dismissActionError() {
  store.actionError = null;
  notifyListeners();
}

function renderNotices() {
  const { state, isConnected, actionError } = store;
  const lostCount = state?.counts.lost;
  const teacherError = state?.teacher.error ?? state?.teacher.encoding?.error;
  renderChildren(getElement("notices"), [isConnected, actionError, state?.file_error, lostCount, teacherError], () => [
    !isConnected && createNotice("promm is not responding. Run the same command again, and this page continues."),
    state?.file_error && createNotice(`Labeling is paused until the label file is corrected. ${state.file_error}`),
    teacherError && createNotice(`The model cannot be updated, but your answers are still saved. ${teacherError}`),
    actionError && createNotice(actionError, createButton("Dismiss", dismissActionError)),
    lostCount > 0 &&
      createNotice(
        `Another program removed ${formatCount(lostCount, "answer")} of this session from the label file.`,
        createButton("Restore", () => runAction("lost-answers", { restore: true })),
        createButton("Keep removed", () => runAction("lost-answers", { restore: false })),
      ),
  ]);
}

function describeTeacher({ encoding, is_ready: isReady, is_refitting: isRefitting, name }) {
  if (encoding?.state === "running") return describeJob(encoding);
  if (!isReady) return "";
  return isRefitting ? "Updating the model…" : `Features: ${name}`;
}

function renderStatusBar({ counts, teacher }) {
  const teacherText = describeTeacher(teacher);
  const details = [`${counts.random} random`, counts.skipped && `${counts.skipped} skipped`].filter(Boolean).join(", ");
  renderChildren(getElement("status-bar"), [counts, teacher.estimate, teacherText], () => [
    createElement(
      "span",
      { id: "counts" },
      createElement("b", {}, counts.labeled.toLocaleString("en")),
      ` of ${counts.images.toLocaleString("en")} labeled `,
      createElement("span", { className: "muted" }, `(${details})`),
    ),
    teacher.estimate
      ? createEstimate(teacher.estimate)
      : createElement("span", { className: "muted" }, "The accuracy estimate needs more labels."),
    createElement("span", { className: "teacher muted truncated" }, teacherText),
  ]);
}

export function renderStatus() {
  const lastStep = store.undoSteps.at(-1);
  const text = store.pendingActions.length ? "Saving…" : lastStep ? `Saved ${lastStep.description}` : "";
  renderChildren(getElement("save-status"), text, () => [text]);
  getElement("undo").disabled = !lastStep;
  renderNotices();
  if (store.state) renderStatusBar(store.state);
}

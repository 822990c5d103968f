// The last step: training a model on the label file.
import { createEstimate, createJobProgress, formatCount } from "./components.js";
import { createButton, createElement, createMutedText, getElement, renderChildren } from "./dom.js";
import { canAnswer, notifyListeners, runAction, store } from "./store.js";

const MAX_LISTED_NAMES = 8;

const createCard = (title, ...children) =>
  createElement("div", { className: "card" }, createElement("h2", {}, title), ...children);

const createCode = (text) => createElement("code", {}, text);

function describeEmptyClasses(classes) {
  const names = classes.filter((choice) => !choice.label_count && !choice.is_other).map(({ name }) => name);
  const suffix = names.length > MAX_LISTED_NAMES ? ` and ${names.length - MAX_LISTED_NAMES} more` : "";
  return names.length > 0 && createMutedText(`No label yet: ${names.slice(0, MAX_LISTED_NAMES).join(", ")}${suffix}.`);
}

function createTrainingCard({ classes, counts, label_file: labelFile, training, run }) {
  const isRunning = ["waiting", "running"].includes(training?.state);
  const button = createButton(run ? "Train again" : "Train", () => runAction("train"), {
    className: run ? "" : "primary",
    disabled: !counts.labeled || !canAnswer(),
  });
  return createCard(
    "Train a model",
    counts.labeled
      ? createElement("p", {}, `It learns from ${formatCount(counts.labeled, "label")} in `, createCode(labelFile), " and from the unlabeled images.")
      : createElement("p", {}, "Label some images first."),
    counts.labeled > 0 && describeEmptyClasses(classes),
    isRunning ? createJobProgress(training) : button,
    training?.error && createElement("p", { className: "error", role: "alert" }, `Training failed. ${training.error}`),
    (training?.warnings ?? []).map(createMutedText),
  );
}

function createRunCard(run) {
  return createCard(
    "The model is ready",
    createElement("p", {}, `Trained on ${formatCount(run.label_count, "label")}, and saved in `, createCode(run.model)),
    run.estimate ? createEstimate(run.estimate) : createMutedText("There are too few labels to estimate its accuracy."),
    run.has_report && createElement("a", { className: "button primary", href: "report", target: "_blank" }, "Open the report"),
  );
}

async function stopSession() {
  store.isStopped = Boolean(await runAction("stop"));
  notifyListeners();
}

function render() {
  const { classes, counts, training, run } = store.state;
  renderChildren(getElement("train-view"), [classes, counts, training, run, canAnswer()], () => [
    run && createRunCard(run),
    createTrainingCard(store.state),
    createCard(
      "Finish",
      createMutedText("Every answer is saved. The same command continues where you stop."),
      createButton("Stop promm", stopSession),
    ),
  ]);
}

export const trainView = { render, shortcuts: {} };

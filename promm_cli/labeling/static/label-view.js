// One image at a time, with the model's guess.
import { getImageUrl } from "./api.js";
import { openClassPicker } from "./class-picker.js";
import { createClassSummary, createJobProgress } from "./components.js";
import { createButton, createElement, createKeyHint, createMutedText, getElement, renderChildren } from "./dom.js";
import { answerImage, canAnswer, notifyListeners, store } from "./store.js";
import { openZoom } from "./zoom.js";

const DIGIT_KEYS = [..."1234567890"];
const PRELOAD_COUNT = 3;
// A tiny image is harder to recognize when it fills the screen.
const MAX_UPSCALING = 4;
const MIN_DISPLAY_SIDE = 320;
const imageElement = getElement("question-image");

let question = null;
let undoCount = 0;
let labelsWhileLoading = false;
let choicesByKey = new Map();
let preloadedImages = new Map();

/** The image and its guess never change under the user's hand, whatever a refit selects. */
function updateQuestion() {
  const pendingImageIds = store.pendingActions.map((action) => action.image_id);
  const questions = store.state.questions.filter(({ image }) => !pendingImageIds.includes(image.id));
  const latest = questions.find(({ image }) => image.id === question?.image.id);
  // A refit may drop an unpinned question, so after rapid answers the page waits for a save.
  if (!latest || undoCount !== store.undoCount) question = questions.find((next) => next.is_pinned) ?? null;
  else if (!store.state.classes.some(({ name }) => name === question.guesses[0])) question = latest;
  undoCount = store.undoCount;
  const urls = questions.slice(0, PRELOAD_COUNT).map(({ image }) => getImageUrl(image.id, "large"));
  preloadedImages = new Map(urls.map((src) => [src, preloadedImages.get(src) ?? createElement("img", { src })]));
}

/** Up to ten classes keep fixed keys. With more, the keys go to the guesses. */
function assignKeys(classes) {
  if (classes.length > DIGIT_KEYS.length) {
    const guessed = question.guesses.flatMap((guess) => classes.filter(({ name }) => name === guess));
    return new Map(guessed.map((choice, index) => [DIGIT_KEYS[index], choice]));
  }
  const freeKeys = DIGIT_KEYS.filter((key) => !classes.some(({ name }) => name === key));
  return new Map(classes.map((choice) => [DIGIT_KEYS.includes(choice.name) ? choice.name : freeKeys.shift(), choice]));
}

function submitAnswer(label) {
  if (!question || label === undefined || !canAnswer() || imageElement.classList.contains("loading")) return;
  // After a click, Enter must accept the next guess and not repeat this button.
  document.activeElement.blur();
  answerImage(question.image, label);
}

/** A new class can reassign the keys once it is saved. */
function submitKey(key) {
  if (!store.pendingActions.some((action) => action.is_new_class)) submitAnswer(choicesByKey.get(key)?.name);
}

const acceptGuess = () => submitAnswer(question?.guesses[0]);
const answerOther = () => submitAnswer(store.state.classes.find((choice) => choice.is_other).name);
const skipImage = () => submitAnswer(null);
const zoomImage = () => question && openZoom(question.image.id);

function searchClass() {
  document.activeElement.blur();
  if (question) openClassPicker(question.image);
}

function createPrompt(classCount) {
  const [guess] = question.guesses;
  if (guess) {
    const text = createElement("span", { className: "truncated" }, `Accept “${guess}”`);
    return [createButton([text, createKeyHint("Enter")], acceptGuess, { className: "primary", id: "accept" })];
  }
  const [title, hint] = !classCount
    ? ["What is in this image?", "There are no classes yet. Add the first one."]
    : question.image.is_random
      ? ["Which class is this?", "A random image, to measure accuracy. It has no guess."]
      : ["Which class is this?", "Guesses start once two classes have a label."];
  return [createElement("h2", {}, title), createMutedText(hint)];
}

function renderQuestion() {
  const classes = store.state.classes.filter((choice) => !choice.is_other);
  const url = getImageUrl(question.image.id, "large");
  if (imageElement.getAttribute("src") !== url) {
    Object.assign(imageElement, { src: url, alt: "The image to label" });
    // The previous image would stay visible, beside the new guess, until this one has loaded.
    imageElement.classList.toggle("loading", !imageElement.complete);
  }
  getElement("question-name").textContent = question.image.name;
  choicesByKey = assignKeys(classes);
  const [guess] = question.guesses;
  const choices = choicesByKey.size ? [...choicesByKey] : classes.map((choice) => [null, choice]);
  renderChildren(getElement("prompt"), [question, classes.length], () => createPrompt(classes.length));
  renderChildren(getElement("choices"), [choices, guess], () =>
    choices.map(([key, choice]) =>
      createButton([key && createKeyHint(key), ...createClassSummary(choice)], () => submitAnswer(choice.name), {
        className: choice.name === guess ? "class-row guess" : "class-row",
        ariaKeyShortcuts: key,
      }),
    ),
  );
  const search = getElement("search");
  search.classList.toggle("primary", !classes.length);
  renderChildren(search, !classes.length, () => [classes.length ? "Search or add" : "Add a class", createKeyHint("/")]);
}

function render() {
  const { teacher } = store.state;
  // A page that has shown a question continues while a restarted server encodes the images.
  labelsWhileLoading ||= Boolean(question);
  const isLoading = !(teacher.is_ready || labelsWhileLoading || teacher.error || teacher.encoding?.error);
  if (!isLoading) updateQuestion();
  getElement("question").hidden = !question;
  getElement("answers").inert = !canAnswer();
  getElement("label-loading").hidden = Boolean(question) || !isLoading;
  getElement("label-finished").hidden = Boolean(question) || isLoading || store.pendingActions.length > 0;
  if (question) renderQuestion();
  else renderChildren(getElement("label-progress"), teacher.encoding, () => createJobProgress(teacher.encoding));
}

imageElement.onload = () => {
  const side = Math.max(imageElement.naturalWidth, imageElement.naturalHeight);
  imageElement.style.setProperty("--max-side", `${Math.max(MIN_DISPLAY_SIDE, MAX_UPSCALING * side)}px`);
  imageElement.classList.remove("loading");
};
getElement("label-meanwhile").onclick = () => {
  labelsWhileLoading = true;
  notifyListeners();
};
imageElement.onerror = () => {
  imageElement.alt = "This image cannot be shown. It may have been moved or deleted.";
  imageElement.classList.remove("loading");
};
getElement("zoom-question").onclick = (event) => {
  event.currentTarget.blur();
  zoomImage();
};
getElement("search").onclick = searchClass;
getElement("answer-other").onclick = answerOther;
getElement("answer-skip").onclick = skipImage;

export const labelView = {
  render,
  shortcuts: {
    ...Object.fromEntries(DIGIT_KEYS.map((key) => [key, () => submitKey(key)])),
    enter: acceptGuess,
    "/": searchClass,
    o: answerOther,
    s: skipImage,
    z: zoomImage,
  },
};

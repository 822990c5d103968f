// Switching between the views, and dispatching keys to the current one.
import { classesView } from "./classes-view.js";
import { getElement, renderMessage } from "./dom.js";
import { gridView } from "./grid-view.js";
import { labelView } from "./label-view.js";
import { reviewView } from "./review-view.js";
import { renderStatus } from "./status.js";
import { addChangeListener, pollState, store, undoLastStep } from "./store.js";
import { trainView } from "./train-view.js";

const VIEWS = { label: labelView, grid: gridView, review: reviewView, classes: classesView, train: trainView };
const showHelp = () => getElement("help-dialog").showModal();
const GLOBAL_SHORTCUTS = {
  ...Object.fromEntries(Object.keys(VIEWS).map((name) => [name[0], () => (location.hash = name)])),
  u: undoLastStep,
  "?": showHelp,
};

const getViewName = () => (Object.hasOwn(VIEWS, location.hash.slice(1)) ? location.hash.slice(1) : "label");

function render() {
  if (store.isStopped) {
    document.body.replaceChildren(getElement("loading-view"));
    return renderMessage(getElement("loading-view"), ["promm has stopped", "Your answers are saved. You can close this tab."]);
  }
  renderStatus();
  if (!store.state) return;
  getElement("loading-view").hidden = true;
  for (const name of Object.keys(VIEWS)) {
    getElement(`${name}-view`).hidden = name !== getViewName();
    document.querySelector(`nav a[href="#${name}"]`).ariaCurrent = name === getViewName() ? "page" : null;
  }
  VIEWS[getViewName()].render();
}

function findShortcut(event) {
  const key = event.key.toLowerCase();
  if (event.defaultPrevented || event.altKey || document.querySelector("dialog[open]")) return undefined;
  // The controls of a dialog that has just closed keep the focus until the next frame.
  const target = event.target.closest("dialog") ? document.body : event.target;
  if (target.matches("input, select")) return undefined;
  if (event.ctrlKey || event.metaKey) return key === "z" && !event.shiftKey ? undoLastStep : undefined;
  // A focused control keeps its Enter, except in the grid, where Space toggles a tile.
  if (key === "enter" && target.matches("a, button:not([aria-pressed])")) return undefined;
  return VIEWS[getViewName()].shortcuts[key] ?? GLOBAL_SHORTCUTS[key];
}

document.onkeydown = (event) => {
  if (event.key === "Escape" && !event.target.closest("dialog")) event.target.blur();
  const shortcut = store.state && !store.isStopped && findShortcut(event);
  if (!shortcut) return;
  event.preventDefault();
  // A held key would answer images that nobody has looked at.
  if (!event.repeat || event.key.startsWith("Arrow")) shortcut();
};
// A clicked button would otherwise keep the focus, and take the next Enter.
document.querySelector("header").onclick = (event) => event.target.closest("a, button")?.blur();
window.onhashchange = () => {
  VIEWS[getViewName()].reset?.();
  render();
};
window.onbeforeunload = (event) => {
  if (store.pendingActions.length) event.preventDefault();
};
getElement("undo").onclick = undoLastStep;
getElement("show-help").onclick = (event) => {
  event.currentTarget.blur();
  showHelp();
};
addChangeListener(render);
pollState();

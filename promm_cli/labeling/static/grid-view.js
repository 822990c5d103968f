// Confirming many images of one guessed class at once.
import { getJson } from "./api.js";
import { formatCount } from "./components.js";
import { createKeyHint, getElement, renderChildren, renderMessage } from "./dom.js";
import { canAnswer, notifyListeners, runAction, store } from "./store.js";
import { createTile, createTileShortcuts } from "./tiles.js";

const PAGE_SIZE = 24;
const select = getElement("grid-class");
const tiles = getElement("grid-tiles");
const confirmButton = getElement("confirm-grid");

let className = null;
// Null while a page is loading. A loaded page stays as it is, whatever a refit changes.
let images = null;
let pageKey = null;
let confirmedPageCount = 0;

const listGuessedClasses = () =>
  store.state.classes.filter((choice) => choice.predicted_count || choice.name === className);

const listImageIds = (isSelected) =>
  [...tiles.children].filter((tile) => tile.ariaPressed === `${isSelected}`).map((tile) => tile.dataset.imageId);

function toggleTiles(...toggledTiles) {
  for (const tile of toggledTiles) tile.ariaPressed = `${tile.ariaPressed === "false"}`;
  notifyListeners();
}

function showImages(newImages) {
  images = newImages;
  const createToggle = (image) =>
    Object.assign(createTile(image, (event) => toggleTiles(event.currentTarget)), { ariaPressed: "true" });
  tiles.replaceChildren(...(images ?? []).map(createToggle));
}

async function loadPage(key) {
  pageKey = key;
  showImages(null);
  const page = await getJson("predicted", { class_name: className, count: PAGE_SIZE }).catch(() => ({ images: [] }));
  if (pageKey !== key) return;
  showImages(page.images);
  notifyListeners();
}

async function confirmPage() {
  if (confirmButton.disabled) return;
  const body = { label: className, image_ids: listImageIds(true), rejected_ids: listImageIds(false) };
  showImages(null);
  await runAction("confirm", body, `${formatCount(body.image_ids.length, "image")}: ${className}`);
  confirmedPageCount += 1;
  notifyListeners();
}

function selectClass(name) {
  className = name;
  notifyListeners();
}

function selectNextClass() {
  const names = listGuessedClasses().map(({ name }) => name);
  selectClass(names[(names.indexOf(className) + 1) % names.length] ?? null);
}

function getMessage() {
  if (!className) return ["Nothing to confirm", "The grid needs unanswered images with a guess. Label a few first."];
  if (!images) return ["Loading…", ""];
  return images.length ? null : [`No more images are guessed as “${className}”`, "Choose another class."];
}

function render() {
  if (!store.state.classes.some(({ name }) => name === className)) className = null;
  const classes = listGuessedClasses();
  className ??= classes[0]?.name ?? null;
  renderChildren(select, classes.map(({ name }) => name), () => classes.map(({ name }) => new Option(name, name)));
  Object.assign(select, { value: className, disabled: !className });
  const key = JSON.stringify([className, confirmedPageCount, store.undoCount, store.failureCount, store.isConnected]);
  if (!className) showImages(null);
  else if (key !== pageKey) loadPage(key);
  const count = listImageIds(true).length;
  confirmButton.disabled = !images?.length || !canAnswer();
  getElement("toggle-grid").disabled = !images?.length;
  renderChildren(confirmButton, count, () => [`Confirm ${formatCount(count, "image")}`, createKeyHint("Enter")]);
  renderMessage(getElement("grid-message"), getMessage());
}

select.onchange = () => selectClass(select.value);
confirmButton.onclick = confirmPage;
getElement("toggle-grid").onclick = () => toggleTiles(...tiles.children);

export const gridView = {
  render,
  reset: () => (pageKey = null),
  shortcuts: {
    ...createTileShortcuts(tiles),
    enter: confirmPage,
    i: () => toggleTiles(...tiles.children),
    n: selectNextClass,
  },
};

// Earlier answers, to check and correct.
import { getJson } from "./api.js";
import { openClassPicker } from "./class-picker.js";
import { createElement, getElement, renderChildren, renderMessage } from "./dom.js";
import { notifyListeners, store } from "./store.js";
import { createTile, createTileShortcuts } from "./tiles.js";

const PAGE_SIZE = 120;
const select = getElement("review-filter");
const tiles = getElement("review-tiles");
const moreButton = getElement("review-more");

let count = PAGE_SIZE;
let pageKey = null;

function createCaption(image) {
  return createElement("span", { className: image.is_skipped ? "truncated muted" : "truncated" }, image.label ?? "Skipped");
}

async function loadPage(key) {
  pageKey = key;
  const page = await getJson("answered", { ...JSON.parse(select.value), count }).catch(() => null);
  if (!page || pageKey !== key) return;
  renderChildren(tiles, page.images, () =>
    page.images.map((image) => createTile(image, () => openClassPicker(image), createCaption(image))),
  );
  moreButton.hidden = page.images.length === page.total_count;
  const message = ["Nothing to review", "Images appear here once you have answered them."];
  renderMessage(getElement("review-message"), page.total_count ? null : message);
}

function render() {
  const { classes, counts } = store.state;
  const filters = [
    [`All answers (${counts.labeled + counts.skipped})`, {}],
    ...classes.map(({ name, label_count: labelCount }) => [`${name} (${labelCount})`, { class_name: name }]),
    [`Skipped (${counts.skipped})`, { skipped_only: true }],
  ];
  const selectedValue = select.value;
  renderChildren(select, filters, () =>
    filters.map(([text, query]) => new Option(text, JSON.stringify(query), JSON.stringify(query) === selectedValue)),
  );
  const key = JSON.stringify([select.value, count, filters, store.isConnected]);
  if (key !== pageKey) loadPage(key);
}

select.onchange = () => {
  count = PAGE_SIZE;
  notifyListeners();
};
moreButton.onclick = () => {
  count += PAGE_SIZE;
  notifyListeners();
};

export const reviewView = { render, reset: () => (pageKey = null), shortcuts: createTileShortcuts(tiles) };

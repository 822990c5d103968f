// Image tiles, with the keys that the grid and the review share.
import { createThumbnail } from "./components.js";
import { createElement } from "./dom.js";
import { openZoom } from "./zoom.js";

export function createTile(image, onclick, caption) {
  const properties = { className: "tile", title: image.name, onclick };
  const tile = createElement("button", properties, createThumbnail(image.id, image.name), caption);
  tile.dataset.imageId = image.id;
  return tile;
}

export function createTileShortcuts(container) {
  const countColumns = () => getComputedStyle(container).gridTemplateColumns.split(" ").length;
  const moveFocus = (offset) => {
    const index = [...container.children].indexOf(document.activeElement);
    container.children[index < 0 ? 0 : index + offset]?.focus();
  };
  return {
    arrowleft: () => moveFocus(-1),
    arrowright: () => moveFocus(1),
    arrowup: () => moveFocus(-countColumns()),
    arrowdown: () => moveFocus(countColumns()),
    z: () => {
      const tile = container.querySelector(":focus") ?? container.querySelector(".tile:hover");
      if (tile) openZoom(tile.dataset.imageId);
    },
  };
}

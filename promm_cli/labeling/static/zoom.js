// The full-screen image. Scrolling and the arrow keys pan it.
import { getImageUrl } from "./api.js";
import { getElement } from "./dom.js";

const MAX_ZOOM = 16;
const ZOOM_STEP = 2;
const dialog = getElement("zoom-dialog");
const viewport = getElement("zoom-viewport");
const image = getElement("zoom-image");

let zoom = 1;

export function openZoom(imageId) {
  // The previous image would stay visible until this one has loaded.
  image.removeAttribute("src");
  image.src = getImageUrl(imageId, "full");
  dialog.showModal();
  setZoom(1);
}

/** Centers the viewport on the point that is at (x, y) in it. */
function setZoom(newZoom, x = viewport.clientWidth / 2, y = viewport.clientHeight / 2) {
  const ratio = Math.min(Math.max(newZoom, 1), MAX_ZOOM) / zoom;
  const left = (viewport.scrollLeft + x) * ratio - viewport.clientWidth / 2;
  const top = (viewport.scrollTop + y) * ratio - viewport.clientHeight / 2;
  zoom *= ratio;
  image.style.setProperty("--zoom", zoom);
  viewport.scrollTo(left, top);
  viewport.focus();
}

image.onclick = (event) => setZoom(zoom < MAX_ZOOM ? zoom * ZOOM_STEP : 1, event.clientX, event.clientY);
getElement("zoom-in").onclick = () => setZoom(zoom * ZOOM_STEP);
getElement("zoom-out").onclick = () => setZoom(zoom / ZOOM_STEP);
dialog.onkeydown = (event) => {
  if (!dialog.open || event.ctrlKey || event.metaKey) return;
  if (event.key === "+" || event.key === "=") setZoom(zoom * ZOOM_STEP);
  else if (event.key === "-") setZoom(zoom / ZOOM_STEP);
  else if (event.key.toLowerCase() === "z") dialog.close();
  else return;
  event.preventDefault();
};

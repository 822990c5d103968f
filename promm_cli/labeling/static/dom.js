// Building elements. Strings become text nodes, so a class or file name is never parsed as HTML.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

export const createKeyHint = (key) => createElement("kbd", { ariaHidden: "true" }, key);

export const createMutedText = (text) => createElement("p", { className: "muted" }, text);

export const createButton = (text, onclick, properties = {}) =>
  createElement("button", { type: "button", onclick, ...properties }, text);

const renderedInputs = new WeakMap();

/** Rebuild the children of `container` only if `inputs` changed, and keep the focus at the same index. */
export function renderChildren(container, inputs, createChildren) {
  const serializedInputs = JSON.stringify(inputs);
  if (renderedInputs.get(container) === serializedInputs) return;
  renderedInputs.set(container, serializedInputs);
  const listControls = () => [...container.querySelectorAll("button, a")];
  const focusIndex = listControls().indexOf(document.activeElement);
  container.replaceChildren(...createChildren().flat().filter(Boolean));
  listControls()[focusIndex]?.focus({ preventScroll: true });
}

/** Show a title and a sentence in `container`, or hide it if `message` is null. */
export function renderMessage(container, message) {
  container.hidden = !message;
  if (message) renderChildren(container, message, () => [createElement("h2", {}, message[0]), createMutedText(message[1])]);
}

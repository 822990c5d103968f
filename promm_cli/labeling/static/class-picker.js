// The dialog that answers one image with any class, a new class or a skip.
import { getImageUrl } from "./api.js";
import { normalizeName, searchClasses } from "./class-search.js";
import { createClassSummary } from "./components.js";
import { createElement, getElement } from "./dom.js";
import { answerImage, canAnswer, store } from "./store.js";

const MAX_OPTION_COUNT = 60;
const dialog = getElement("class-picker");
const input = getElement("picker-query");
const list = getElement("picker-options");

let image = null;
let selectedIndex = 0;

export function openClassPicker(imageToAnswer) {
  if (!canAnswer()) return;
  image = imageToAnswer;
  input.value = "";
  // The previous image would stay visible until this one has loaded.
  getElement("picker-image").removeAttribute("src");
  getElement("picker-image").src = getImageUrl(image.id, "large");
  dialog.showModal();
  renderOptions();
}

function createOption(children, choose) {
  const onclick = () => {
    dialog.close();
    choose();
  };
  return createElement("div", { className: "class-row", role: "option", onclick }, children);
}

function renderOptions() {
  const query = input.value.trim();
  const matches = searchClasses(store.state.classes, query);
  const options = matches
    .slice(0, MAX_OPTION_COUNT)
    .map((match) => createOption(createClassSummary(match), () => answerImage(image, match.name)));
  if ("skip".startsWith(normalizeName(query))) {
    options.push(createOption("Skip this image", () => answerImage(image, null)));
  }
  if (query && !matches.some(({ name }) => normalizeName(name) === normalizeName(query))) {
    const text = createElement("span", { className: "truncated" }, "Add the class ", createElement("b", {}, query));
    options.push(createOption(text, () => answerImage(image, query, true)));
  }
  list.replaceChildren(...options);
  // Without a query, Enter would give an arbitrary class.
  selectOption(query ? 0 : -1);
}

function selectOption(index) {
  selectedIndex = index;
  [...list.children].forEach((option, optionIndex) => {
    Object.assign(option, { id: `picker-option-${optionIndex}`, ariaSelected: `${optionIndex === index}` });
  });
  input.setAttribute("aria-activedescendant", list.children[index]?.id ?? "");
  list.children[Math.max(0, index)].scrollIntoView({ block: "nearest" });
}

input.oninput = renderOptions;
input.onkeydown = (event) => {
  if (event.isComposing || !dialog.open) return;
  if (event.key === "Enter") list.children[selectedIndex]?.click();
  else if (event.key === "ArrowDown") selectOption(Math.min(selectedIndex + 1, list.children.length - 1));
  else if (event.key === "ArrowUp") selectOption(Math.max(selectedIndex - 1, 0));
  else return;
  event.preventDefault();
};

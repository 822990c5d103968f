// The class list, with counts: adding, renaming and removing.
import { searchClasses } from "./class-search.js";
import { createClassSummary } from "./components.js";
import { createButton, createElement, createMutedText, getElement, renderChildren } from "./dom.js";
import { notifyListeners, runAction, store } from "./store.js";

const nameInput = getElement("class-name");
const renameDialog = getElement("rename-dialog");
const renameInput = getElement("rename-input");

function openRenameDialog(name) {
  getElement("rename-title").textContent = `Rename “${name}”`;
  getElement("rename-form").onsubmit = (event) => {
    event.preventDefault();
    renameDialog.close();
    runAction("rename-class", { name, new_name: renameInput.value }, `${name} renamed to ${renameInput.value}`);
  };
  renameInput.value = name;
  renameDialog.showModal();
  renameInput.select();
}

function createActions({ name, is_fixed: isFixed, is_other: isOther, label_count: labelCount }) {
  if (isFixed) {
    const title = isOther ? "For images of none of the classes" : "The source or the model defines this class";
    return [createElement("span", { className: "muted", title }, isOther ? "built in" : "fixed name")];
  }
  return [
    !labelCount && createButton("Remove", () => runAction("remove-class", { name }), { ariaLabel: `Remove ${name}` }),
    createButton("Rename", () => openRenameDialog(name), { ariaLabel: `Rename ${name}` }),
  ];
}

function render() {
  const classes = searchClasses(store.state.classes, nameInput.value);
  const createRow = (choice) =>
    createElement(
      "div",
      { className: "class-row" },
      createClassSummary(choice, true),
      createElement("span", { className: "row-actions" }, createActions(choice)),
    );
  renderChildren(getElement("class-rows"), classes, () =>
    classes.length ? classes.map(createRow) : [createMutedText("No class matches. Press Enter to add it.")],
  );
}

nameInput.oninput = notifyListeners;
getElement("cancel-rename").onclick = () => renameDialog.close();
getElement("class-form").onsubmit = (event) => {
  event.preventDefault();
  const name = nameInput.value;
  nameInput.value = "";
  if (name.trim()) runAction("add-class", { name });
  nameInput.focus();
};

export const classesView = { render, shortcuts: { "/": () => nameInput.focus() } };

// The page's copy of the session state, and the actions that change it.
import { ConnectionError, getJson, postJson } from "./api.js";

const IDLE_POLL_INTERVAL_MS = 1000;
const BUSY_POLL_INTERVAL_MS = 250;

export const store = {
  state: null,
  isConnected: true,
  isStopped: false,
  actionError: null,
  // The request bodies that the server has not confirmed yet, oldest first.
  pendingActions: [],
  undoSteps: [],
  // After an undo or a failed action, a view's own state may be out of date.
  undoCount: 0,
  failureCount: 0,
};

const listeners = [];
let lastAction = Promise.resolve();

export const addChangeListener = (listener) => listeners.push(listener);

export const notifyListeners = () => listeners.forEach((listener) => listener());

export const canAnswer = () => store.isConnected && !store.state.file_error;

/** Resolves to the reply, or to null after showing the error. `description` names the step for the undo button. */
export function runAction(path, body = {}, description) {
  store.actionError = null;
  store.pendingActions.push(body);
  notifyListeners();
  lastAction = postJson(path, body)
    .then((reply) => {
      store.state = reply.state;
      if (reply.step_id) store.undoSteps.push({ id: reply.step_id, description });
      if (path === "undo") store.undoCount += 1;
      return reply;
    })
    .catch((error) => {
      if (error instanceof ConnectionError) store.isConnected = false;
      store.actionError = description ? `Not saved (${description}). ${error.message}` : error.message;
      store.failureCount += 1;
      return null;
    })
    .finally(() => {
      store.pendingActions.splice(store.pendingActions.indexOf(body), 1);
      notifyListeners();
    });
  return lastAction;
}

/** A null `label` skips the image. */
export const answerImage = (image, label, isNewClass = false) =>
  runAction("answer", { image_id: image.id, label, is_new_class: isNewClass }, `${image.name}: ${label ?? "skipped"}`);

export async function undoLastStep() {
  await lastAction;
  if (canAnswer() && store.undoSteps.length) await runAction("undo", { step_id: store.undoSteps.pop().id });
}

export async function pollState() {
  if (store.isStopped) return;
  try {
    store.state = (await getJson("state")).state;
    store.isConnected = true;
  } catch {
    store.isConnected = false;
  }
  const teacher = store.state?.teacher;
  const isBusy = store.isConnected && (teacher.is_refitting || !teacher.is_ready);
  setTimeout(pollState, isBusy ? BUSY_POLL_INTERVAL_MS : IDLE_POLL_INTERVAL_MS);
  notifyListeners();
}

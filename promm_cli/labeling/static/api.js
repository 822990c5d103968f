// Requests to the session. They run one at a time, so answers are saved in order and no reply is out of date.

export class ConnectionError extends Error {}

let lastRequest = Promise.resolve();

async function sendRequest(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new ConnectionError("The connection to promm is lost.");
  });
  const body = await response.json().catch(() => ({}));
  if (response.ok) return body;
  throw new Error(typeof body.detail === "string" ? body.detail : `promm replied with status ${response.status}.`);
}

function enqueueRequest(path, options) {
  const request = lastRequest.then(() => sendRequest(path, options));
  lastRequest = request.catch(() => {});
  return request;
}

export const getJson = (path, query = {}) => enqueueRequest(`${path}?${new URLSearchParams(query)}`);

export const postJson = (path, body = {}) =>
  enqueueRequest(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

export const getImageUrl = (imageId, size) => `images/${imageId}/${size}`;

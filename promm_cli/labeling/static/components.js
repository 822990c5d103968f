// Elements that several views show.
import { getImageUrl } from "./api.js";
import { createElement, createMutedText } from "./dom.js";

export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const createThumbnail = (imageId, alt = "") =>
  createElement("img", { loading: "lazy", alt, src: getImageUrl(imageId, "small") });

export function createClassSummary({ name, example_ids: exampleIds, label_count: labelCount }, showsUnit = false) {
  const title = formatCount(labelCount, "label");
  return [
    createElement("span", { className: "truncated grow", title: name }, name),
    createElement("span", { className: "examples" }, exampleIds.map((id) => createThumbnail(id))),
    createElement("span", { className: "count muted", title }, showsUnit ? title : `${labelCount}`),
  ];
}

export function createEstimate({ accuracy, low, high }) {
  const range = createElement("i");
  const marker = createElement("b");
  Object.assign(range.style, { left: formatPercent(low), right: formatPercent(1 - high) });
  marker.style.left = formatPercent(accuracy);
  return createElement(
    "span",
    { className: "estimate" },
    createElement("span", {}, "Estimated accuracy ", createElement("b", {}, formatPercent(accuracy))),
    createElement("span", { className: "interval" }, range, marker),
    createElement("span", { className: "muted" }, `${formatPercent(low)} to ${formatPercent(high)} (90% interval)`),
  );
}

export function describeJob(job) {
  if (job?.state === "waiting") return "Waiting for the features…";
  if (!job?.stage || job.done_count === job.total_count) return "Working…";
  return job.total_count > 1 ? `${job.stage}: ${job.done_count} of ${job.total_count}` : `${job.stage}…`;
}

export function createJobProgress(job) {
  const amounts = job?.total_count > 1 ? { max: job.total_count, value: job.done_count } : {};
  return [createElement("progress", amounts), createMutedText(describeJob(job))];
}

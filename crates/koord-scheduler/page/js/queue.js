// The table of jobs, with its filters.

import { draw, find, h } from "./dom.js";
import { linkTo } from "./fragment.js";
import { Rows, cell } from "./rows.js";
import { badge, duration, fullName, matcher, number } from "./words.js";

/** @import { Entry, Job, Listing } from "./types.js" */

const search = find("#search", HTMLInputElement);
const namespace = find("#namespace", HTMLSelectElement);
const phase = find("#phase", HTMLSelectElement);
const tally = find("#queue-count", HTMLElement);
const state = find("#queue-state", HTMLElement);
/** Its pinned row has the one link that Tab stops at. @type {Rows<Entry>} */
const rows = new Rows("#jobs", keyOf, sketchRow);

/** @type {Listing | undefined} */
let listing;
/** @type {string | undefined} */
let chosen;
let hasRevealedChosen = false;

/** @param {Listing | undefined} latest Nothing, if the first request failed. */
export function showQueue(latest) {
  listing = latest;
  const jobs = listing?.items ?? [];
  const mostPods = jobs.reduce((most, job) => Math.max(most, job.pods), 10);
  rows.table.style.setProperty("--digits", String(number(mostPods).length));
  offer(namespace, "All namespaces", jobs.map((job) => job.namespace));
  offer(phase, "All phases", jobs.map((job) => job.phase));
  filter();
  revealChosen();
}

/** @param {Job | undefined} job */
export function markInQueue(job) {
  const key = job && keyOf(job);
  if (key === chosen) return;
  chosen = key;
  hasRevealedChosen = false;
  rows.redraw();
  revealChosen();
}

/** @param {Job} job */
function keyOf(job) {
  return `${job.kind} ${fullName(job)}`;
}

function revealChosen() {
  const index = rows.indices.get(chosen ?? "");
  if (hasRevealedChosen || index === undefined) return;
  hasRevealedChosen = true;
  rows.pinned = chosen;
  rows.reveal(index);
}

/**
 * The present choice stays on offer, even when no job has it any more.
 * @param {HTMLSelectElement} select
 * @param {string} all
 * @param {string[]} values
 */
function offer(select, all, values) {
  const choices = [...new Set(["", select.value, ...values])].sort();
  draw(select, choices.map((value) => h("option", { key: value, value }, value || all)));
}

function filter() {
  const jobs = listing?.items ?? [];
  const matches = matcher(search.value);
  const [inNamespace, inPhase] = [namespace.value, phase.value];
  const shown = jobs.filter(
    (job) =>
      (!inNamespace || job.namespace === inNamespace) &&
      (!inPhase || job.phase === inPhase) &&
      matches(`${fullName(job)} ${job.reason ?? ""}`),
  );
  if (!shown.some((job) => keyOf(job) === rows.pinned)) rows.pinned = shown[0] && keyOf(shown[0]);
  rows.show(shown);

  const part = shown.length < jobs.length ? `${number(shown.length)} of ` : "";
  const omitted = listing?.omitted ? `, and ${number(listing.omitted)} more that are not listed` : "";
  draw(tally, jobs.length > 0 && `${part}${number(jobs.length)}${omitted}`);
  if (!listing) draw(state, "No answer yet.");
  else if (jobs.length === 0) draw(state, "No jobs. Gangs appear here, and so do other pods while they wait.");
  else draw(state, shown.length === 0 && "No job matches these filters.");
}

/** @param {Entry} job */
function sketchRow(job) {
  const key = keyOf(job);
  const name = [h("span", { class: "note" }, `${job.namespace}/`), job.name];
  const link = h("a", { href: linkTo(job), tabindex: key === rows.pinned ? 0 : -1 }, name);
  // The row already names the job.
  const reason = job.reason?.replace(`gang ${fullName(job)} `, "");
  const cells = [
    cell({ class: "number note" }, job.position?.toString()),
    cell({ title: fullName(job) }, link, job.kind === "Pod" && h("span", { class: "tag" }, "pod")),
    cell({}, badge(job.phase)),
    cell({ class: "number minor" }, `${number(job.bound)}/${number(Math.max(job.pods, job.degraded?.needed ?? 0))}`),
    cell({ class: "number minor" }, job.gpus > 0 && number(job.gpus)),
    cell({ class: "number minor note" }, String(job.priority)),
    cell({ class: "number" }, listing && job.waitingSince && duration(job.waitingSince, listing.time)),
    cell({ class: "reason note", title: job.reason }, reason),
  ];
  return { attributes: { "aria-current": key === chosen ? "true" : undefined }, cells };
}

/** @param {number} wanted */
function focusRow(wanted) {
  const index = Math.max(0, Math.min(wanted, rows.items.length - 1));
  const job = rows.items[index];
  if (!job) return;
  rows.pinned = keyOf(job);
  rows.reveal(index);
  find('#jobs a[tabindex="0"]', HTMLElement).focus({ preventScroll: true });
}

for (const control of [search, namespace, phase]) {
  control.addEventListener(control === search ? "input" : "change", () => {
    rows.table.scrollTop = 0;
    if (listing) filter();
  });
}

rows.table.addEventListener("click", (event) => {
  const job = rows.items[rows.indexAt(event.target) ?? -1];
  const isOnLink = event.target instanceof Element && event.target.closest("a");
  if (job && !isOnLink && getSelection()?.type !== "Range") location.hash = linkTo(job);
});

rows.table.addEventListener("keydown", (event) => {
  const at = rows.indexAt(event.target) ?? rows.indices.get(rows.pinned ?? "") ?? 0;
  const page = rows.pageSize;
  /** @type {Record<string, number>} */
  const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -Infinity, End: Infinity };
  const step = steps[event.key];
  if (step === undefined || event.altKey || event.metaKey) return;
  event.preventDefault();
  focusRow(at + step);
});

search.addEventListener("keydown", (event) => {
  if (event.key !== "ArrowDown" && event.key !== "Enter") return;
  event.preventDefault();
  focusRow(0);
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus();
  search.select();
});

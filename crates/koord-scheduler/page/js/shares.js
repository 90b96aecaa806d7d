// The tree of queues, for one resource at a time.

import { draw, find, h } from "./dom.js";
import { Rows, cell } from "./rows.js";
import { count, number } from "./words.js";

/** @import { QueueState, QueueTree } from "./types.js" */

const GIB = 2 ** 30;

const panel = find("#shares", HTMLElement);
const note = find("#shares-note", HTMLElement);
const choice = find("#resource", HTMLSelectElement);
/** @type {Rows<QueueState>} */
const rows = new Rows("#tree", (queue) => `${queue.dialect ?? ""} ${queue.name}`, sketchRow);

/** @param {QueueTree | undefined} tree */
export function showShares(tree) {
  const queues = tree?.queues ?? [];
  panel.hidden = queues.length === 0;
  // An accelerator says most, so it comes first.
  const names = Object.keys(queues[0]?.resources ?? {}).sort((a, b) => Number(b.includes("/")) - Number(a.includes("/")));
  draw(choice, names.map((name) => h("option", { key: name, value: name }, name)));
  draw(note, tree?.reclaims ? "Reclaim is on" : "Reclaim is off");
  rows.show(queues);
}

/** @param {number | undefined} value */
function amount(value) {
  if (value === undefined) return "–";
  if (choice.value === "cpu") return number(value / 1000);
  return /^(memory|ephemeral-storage|hugepages-.*)$/.test(choice.value) ? `${number(value / GIB)} Gi` : number(value);
}

/** @param {QueueState} queue */
function sketchRow(queue) {
  const own = queue.resources[choice.value];
  const isShort = own && own.waiting > 0 && own.used < (own.min ?? 0);
  const waits = queue.waitingJobs > 0 && `${count(queue.waitingJobs, "job")} waiting${isShort ? ", below its minimum" : ""}`;
  const cells = [
    cell({ title: queue.dialect, style: `padding-left: ${queue.depth * 14}px` }, queue.name),
    cell({ class: "number" }, amount(own?.min)),
    cell({ class: "number minor" }, amount(own?.max)),
    cell({ class: "number" }, amount(queue.isOutside ? undefined : own?.share)),
    cell({ class: "number" }, amount(own?.used)),
    cell({ class: "number minor" }, amount(own?.borrowed)),
    cell({ class: "number" }, amount(own?.waiting)),
    cell({ class: "reason note", title: queue.obstacle }, queue.obstacle ?? waits),
  ];
  return { cells };
}

choice.addEventListener("change", () => rows.redraw());

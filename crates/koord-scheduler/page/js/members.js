// The chosen job's pods.

import { draw, find, h } from "./dom.js";
import { Rows, cell } from "./rows.js";
import { badge, matcher, number } from "./words.js";

/** @import { Member } from "./types.js" */

const panel = find("#membership", HTMLElement);
const search = find("#member-search", HTMLInputElement);
const tally = find("#members-count", HTMLElement);
/** @type {Rows<Member>} */
const rows = new Rows("#members", (member) => member.name, sketchRow);

/** @type {Member[]} */
let members = [];

/** @param {Member[]} latest */
export function showMembers(latest) {
  members = latest;
  panel.hidden = members.length === 0;
  if (panel.hidden) search.value = "";
  filter();
}

function filter() {
  const matches = matcher(search.value);
  const shown = members.filter(({ name, role, state, node, reason }) => matches([name, role, state, node, reason].join(" ")));
  rows.show(shown);
  draw(tally, `${shown.length < members.length ? `${number(shown.length)} of ` : ""}${number(members.length)}`);
}

/** @param {Member} member */
function sketchRow({ name, role, state, node, reason }) {
  const where = [node, reason].filter(Boolean).join(": ");
  const cells = [
    cell({ title: name }, name, role && h("span", { class: "tag" }, role)),
    cell({}, badge(state)),
    cell({ title: where }, node ?? reason),
  ];
  return { cells };
}

search.addEventListener("input", () => {
  rows.table.scrollTop = 0;
  filter();
});

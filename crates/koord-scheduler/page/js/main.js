// Wires the feeds to the views.

import { jobRoute } from "./api.js";
import { find } from "./dom.js";
import { Feed, refreshAll } from "./feeds.js";
import { chosenJob, isAddressable } from "./fragment.js";
import { showConnection, showTotals } from "./header.js";
import { showJob } from "./job.js";
import { markOnMap, showMap } from "./map.js";
import { showMembers } from "./members.js";
import { markInQueue, showQueue } from "./queue.js";
import { showShares } from "./shares.js";
import { showWhy } from "./why.js";

/** @import { Description, Explanation, Listing, NodeMap, QueueTree } from "./types.js" */

const PAUSE_MS = 5000;
// An explanation costs the scheduler trials.
const WHY_PAUSE_MS = 30_000;

/** @type {Feed<Description>} */
const job = new Feed(PAUSE_MS, onJob);
/** @type {Feed<Listing>} */
const listing = new Feed(PAUSE_MS, () => {
  showQueue(listing.body);
  showHeader();
});
/** @type {Feed<NodeMap>} */
const nodes = new Feed(PAUSE_MS, () => {
  showMap(nodes.body);
  showHeader();
});
/** @type {Feed<QueueTree>} */
const queues = new Feed(PAUSE_MS, () => showShares(queues.body));
/** @type {Feed<Explanation>} */
const why = new Feed(WHY_PAUSE_MS, () => showWhy(why));

const panel = find("#job", HTMLElement);
/** How the job stood when it was last seen. A change calls for a new explanation. */
let standing = "";

function showHeader() {
  showTotals(listing.body, nodes.body);
  showConnection({ time: listing.body?.time, failure: listing.failure ?? nodes.failure, isLeader: listing.isLeader });
}

function onJob() {
  const { body, route } = job;
  const waits = body && (body.phase !== "Started" || body.waitingSince);
  why.follow(waits ? `${route}/why` : undefined);
  const before = standing;
  standing = JSON.stringify([body?.phase, body?.reason, body?.pods, body?.bound]);
  if (standing !== before) why.hurry();

  showJob(chosenJob(), body, job.failure);
  showWhy(why);
  showMembers(body?.members ?? []);
  markInQueue(body);
  markOnMap(body);
}

function onChoice() {
  const chosen = chosenJob();
  job.follow(chosen && isAddressable(chosen) ? jobRoute(chosen) : undefined);
  // The link that was followed is about to go.
  if (panel.contains(document.activeElement)) panel.focus({ preventScroll: true });
  onJob();
  panel.scrollTop = 0;
  // In a narrow window it lies below the queue.
  if (chosen && panel.getBoundingClientRect().top > 0.8 * innerHeight) panel.scrollIntoView();
}

addEventListener("hashchange", onChoice);
find("#refresh", HTMLElement).addEventListener("click", refreshAll);
document.addEventListener("keydown", (event) => {
  const isTaken = event.defaultPrevented || event.target instanceof HTMLInputElement;
  if (event.key === "Escape" && !isTaken && location.hash) location.hash = "";
});

listing.follow("jobs");
nodes.follow("nodes");
queues.follow("queues");
onChoice();

// The chosen job is the URL's fragment: #NAMESPACE/NAME.

/** @import { JobName } from "./types.js" */

/** @param {JobName} job */
export function linkTo(job) {
  return `#${encodeURIComponent(job.namespace)}/${encodeURIComponent(job.name)}`;
}

/**
 * Splits `ml/train`. A bare name is in the default namespace.
 * @param {string} text
 * @returns {JobName}
 */
export function parseName(text) {
  const slash = text.indexOf("/");
  return { namespace: slash < 0 ? "default" : text.slice(0, slash), name: text.slice(slash + 1) };
}

export function chosenJob() {
  const fragment = location.hash.slice(1);
  if (!fragment) return undefined;
  try {
    return parseName(decodeURIComponent(fragment));
  } catch {
    return parseName(fragment);
  }
}

/**
 * A browser would resolve dots in a path, and so ask for another route.
 * @param {JobName} job
 */
export function isAddressable(job) {
  return [job.namespace, job.name].every((part) => !["", ".", ".."].includes(part));
}

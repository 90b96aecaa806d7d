// Brings the document into line with a description of it. Strings only ever become text nodes or attribute values.
// What has not changed is not touched, so that scrolling, focus and selected text survive a refresh.

/**
 * `key` tells siblings apart when their order changes. `style` is set through the CSSOM, which the CSP allows.
 * @typedef {Record<string, string | number | undefined>} Attributes
 * @typedef {{ tag: string, attributes: Attributes, children: Child[] }} Sketch
 * @typedef {Sketch | string | false | undefined} Child
 */

/** @type {WeakMap<Node, Sketch>} */
const sketches = new WeakMap();

/**
 * @param {string} tag
 * @param {Attributes} [attributes]
 * @param {(Child | Child[])[]} children
 * @returns {Sketch}
 */
export function h(tag, attributes = {}, ...children) {
  return { tag, attributes, children: children.flat() };
}

/**
 * An element of index.html.
 * @template {HTMLElement} T
 * @param {string} selector
 * @param {new () => T} type
 */
export function find(selector, type) {
  const element = document.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page has no ${selector}`);
  return element;
}

/** The nodes that have the focus or an end of the selection. Moving or removing one would lose that. */
export function nodesInUse() {
  const selection = getSelection();
  const ends = selection?.type === "Range" ? [selection.anchorNode, selection.focusNode] : [];
  return [document.activeElement, ...ends];
}

/**
 * Makes `children` the whole content of `parent`.
 * @param {HTMLElement} parent
 * @param {(Child | Child[])[]} children
 */
export function draw(parent, ...children) {
  drawChildren(parent, children.flat(), nodesInUse());
}

/**
 * @param {HTMLElement} parent
 * @param {Child[]} children
 * @param {(Node | null)[]} inUse
 */
function drawChildren(parent, children, inUse) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (let node = parent.lastChild; node; node = node.previousSibling) {
    const identity = identify(sketches.get(node) ?? "");
    const alike = spare.get(identity);
    if (alike) alike.push(node);
    else spare.set(identity, [node]);
  }
  const wanted = children
    .filter((child) => child !== false && child !== undefined)
    .filter((child) => child !== "")
    .map((child) => drawNode(spare.get(identify(child))?.pop(), child, inUse));
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());

  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next || (isAfter(node, next) && inUse.some((used) => node.contains(used)))) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Sketch | string} child */
function identify(child) {
  return typeof child === "string" ? "" : `${child.tag} ${child.attributes.key ?? ""}`;
}

/**
 * @param {Node} node
 * @param {Node | null} sibling
 */
function isAfter(node, sibling) {
  if (!sibling || node.parentNode !== sibling.parentNode) return false;
  return Boolean(sibling.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING);
}

/**
 * @param {ChildNode | undefined} old
 * @param {Sketch | string} child
 * @param {(Node | null)[]} inUse
 * @returns {ChildNode}
 */
function drawNode(old, child, inUse) {
  if (typeof child === "string") return old instanceof Text ? rewrite(old, child) : new Text(child);
  const element = old instanceof HTMLElement ? old : document.createElement(child.tag);
  const before = sketches.get(element)?.attributes ?? {};
  for (const name in { ...before, ...child.attributes }) {
    const value = child.attributes[name];
    if (name === "key" || value === before[name]) continue;
    if (value === undefined) element.removeAttribute(name);
    else if (name === "style") element.style.cssText = String(value);
    else element.setAttribute(name, String(value));
  }
  sketches.set(element, child);
  if (child.children.length > 0 || element.firstChild) drawChildren(element, child.children, inUse);
  return element;
}

/**
 * Replaces only the part that differs, which keeps a selection of the rest.
 * @param {Text} node
 * @param {string} text
 */
function rewrite(node, text) {
  const old = node.data;
  if (old === text) return node;
  const shorter = Math.min(old.length, text.length);
  let [head, tail] = [0, 0];
  while (head < shorter && old[head] === text[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.replaceData(head, old.length - head - tail, text.slice(head, text.length - tail));
  return node;
}

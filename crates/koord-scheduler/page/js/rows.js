// A table of any length, of which only the rows in view exist.

import { draw, find, h, nodesInUse } from "./dom.js";

/** @import { Attributes, Child } from "./dom.js" */

// As --row in tables.css.
const ROW_PX = 28;
const SPARE_ROWS = 10;

/** @template T */
export class Rows {
  /** @type {T[]} */
  items = [];
  /** @type {Map<string, number>} */
  indices = new Map();
  /** The key of a row that exists even out of view. @type {string | undefined} */
  pinned;

  /**
   * @param {string} selector
   * @param {(item: T) => string} keyOf
   * @param {(item: T) => { attributes?: Attributes, cells: Child[] }} sketch
   */
  constructor(selector, keyOf, sketch) {
    this.table = find(selector, HTMLElement);
    this.body = find(`${selector} .rows`, HTMLElement);
    this.keyOf = keyOf;
    this.sketch = sketch;
    this.table.addEventListener("scroll", () => this.redraw());
    new ResizeObserver(() => this.redraw()).observe(this.table);
  }

  /** @param {T[]} items */
  show(items) {
    this.items = items;
    this.indices = new Map(items.map((item, index) => [this.keyOf(item), index]));
    this.body.style.height = `${items.length * ROW_PX}px`;
    this.table.setAttribute("aria-rowcount", String(items.length + 1));
    this.redraw();
  }

  /** How many rows are in view, below the header. */
  get pageSize() {
    return Math.max(1, Math.floor(this.table.clientHeight / ROW_PX) - 1);
  }

  /** @param {unknown} node Anything in a row. */
  indexAt(node) {
    const element = node instanceof Text ? node.parentElement : node;
    const row = element instanceof Element && this.body.contains(element) ? element.closest(".row") : null;
    return this.indices.get(row?.getAttribute("data-key") ?? "");
  }

  /**
   * Scrolls as little as brings a row into view.
   * @param {number} index
   */
  reveal(index) {
    const lowest = (index + 2) * ROW_PX - this.table.clientHeight;
    this.table.scrollTop = Math.min(index * ROW_PX, Math.max(lowest, this.table.scrollTop));
    this.redraw();
  }

  redraw() {
    const first = Math.floor(this.table.scrollTop / ROW_PX) - SPARE_ROWS;
    const inView = Array.from({ length: this.pageSize + 2 * SPARE_ROWS }, (_, offset) => first + offset);
    const kept = [this.indices.get(this.pinned ?? ""), ...nodesInUse().map((node) => this.indexAt(node))];
    const indices = new Set([...inView, ...kept.filter((index) => index !== undefined)]);
    draw(this.body, [...indices].sort((a, b) => a - b).map((index) => this.row(index)));
  }

  /** @param {number} index */
  row(index) {
    const item = this.items[index];
    if (item === undefined) return undefined;
    const key = this.keyOf(item);
    const { attributes, cells } = this.sketch(item);
    const place = { "aria-rowindex": index + 2, style: `top: ${index * ROW_PX}px` };
    return h("div", { key, "data-key": key, class: "row", role: "row", ...place, ...attributes }, cells);
  }
}

/**
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function cell(attributes, ...children) {
  return h("span", { role: "cell", ...attributes }, children);
}

// DOM helpers. Text is always inserted as a text node, never as markup.

/**
 * Escapes characters that would hide or reorder the text around them.
 * @param {string} text
 */
function escapeInvisible(text) {
  return text.replace(/(?!\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (c) => `\\u{${Number(c.codePointAt(0)).toString(16)}}`);
}

/**
 * @param {Element} parent
 * @param {Child[]} children
 */
export function setChildren(parent, ...children) {
  const nodes = children.flatMap((child) => (child ? [typeof child === "string" ? escapeInvisible(child) : child] : []));
  parent.replaceChildren(...nodes);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function value is added as a listener for the event of that name.
 * @param {Child[]} children
 */
function populate(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  setChildren(element, ...children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function el(tag, attributes, ...children) {
  return populate(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return populate(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * A link to a view.
 * @param {string} view
 * @param {Query} parameters
 * @param {Child[]} children
 */
export function viewLink(view, parameters, ...children) {
  return el("a", { href: `#${view}?${new URLSearchParams(parameters)}` }, ...children);
}

/**
 * Each label whole, and in its own box, so that no value can pass for a second label.
 * @param {Labels | undefined} labels
 */
export function labelChips(labels) {
  return Object.entries(labels || {}).map(([key, value]) => el("code", { class: "chip" }, `${key}=${value}`));
}

/**
 * A list of names and values.
 * @param {[string, Child | Child[]][]} facts Those with no value are left out.
 */
export function factList(facts) {
  const present = facts.filter(([, value]) => [value].flat().some(Boolean));
  const terms = present.flatMap(([name, value]) => [el("dt", { class: "muted" }, name), el("dd", { class: "mono" }, ...[value].flat())]);
  return el("dl", { class: "facts" }, ...terms);
}

/** @param {string} selector An element of index.html. */
export function find(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}

/**
 * Leaves unchanged text alone, so that a screen reader does not announce it again.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== escapeInvisible(text)) setChildren(element, text);
}

/**
 * Keeps `parent` in sync with a list. Unchanged items keep their elements, so focus is preserved.
 * @template T
 * @param {Element} parent
 * @param {(item: T) => string} keyOf
 * @param {(item: T) => HTMLElement} build
 * @returns {(items: T[]) => void}
 */
export function keyedList(parent, keyOf, build) {
  /** @type {Map<string, {json: string, element: HTMLElement}>} */
  let shown = new Map();
  return (items) => {
    const next = new Map();
    let refocus = () => {};
    for (const item of items) {
      const [key, json] = [keyOf(item), JSON.stringify(item)];
      const old = shown.get(key);
      const element = old && old.json === json ? old.element : build(item);
      if (old && old.element !== element) {
        const index = controls(old.element).findIndex((control) => control === document.activeElement);
        if (index >= 0) refocus = () => controls(element).slice(index, index + 1).forEach((c) => c.focus());
      }
      next.set(key, { json, element });
    }
    const elements = [...next.values()].map(({ element }) => element);
    for (const child of [...parent.children]) if (!elements.includes(child)) child.remove();
    elements.forEach((element, index) => {
      if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index] || null);
    });
    refocus();
    shown = next;
  };
}

/** @param {HTMLElement} element */
function controls(element) {
  return /** @type {HTMLElement[]} */ ([element, ...element.querySelectorAll("a, button, select")]);
}

/**
 * A card with a table that is kept in sync with a list.
 * @template T
 * @param {{title: string, empty: string, keyOf: (item: T) => string, columns: Column<T>[], controls?: Node}} layout
 */
export function table({ title, empty, keyOf, columns, controls }) {
  const body = el("tbody", { click: openRow, keydown: moveInRows });
  const headings = columns.map(([heading, , style]) => el("th", { scope: "col", class: style === "number" && style }, heading));
  const grid = el("table", { "aria-label": title, hidden: true }, el("thead", {}, el("tr", {}, ...headings)), body);
  const [note, nothing] = [el("span", { class: "muted" }), el("p", { class: "muted", hidden: true }, empty)];
  const row = (/** @type {T} */ item) =>
    el("tr", {}, ...columns.map(([heading, cell, style]) => el("td", { class: style, "data-heading": heading }, ...[cell(item)].flat())));
  const showRows = keyedList(body, keyOf, row);
  return {
    card: el("section", { class: "card" }, el("header", {}, el("h2", {}, title), el("div", { class: "actions" }, note, controls)), grid, nothing),
    /**
     * @param {T[]} items
     * @param {string} status
     */
    show(items, status = "") {
      showRows(items);
      setText(note, status);
      [grid.hidden, nothing.hidden] = [items.length === 0, items.length > 0];
    },
  };
}

/**
 * @param {Element | null} row
 * @returns {HTMLElement | null}
 */
function linkOf(row) {
  return row && row.querySelector(".link");
}

/** @param {Event} event */
function openRow(event) {
  const target = /** @type {Element} */ (event.target);
  const link = linkOf(target.closest("tr"));
  if (link && !target.closest("a, button")) {
    link.focus();
    link.click();
  }
}

/** @param {Event} event */
function moveInRows(event) {
  const { key } = /** @type {KeyboardEvent} */ (event);
  const row = /** @type {Element} */ (event.target).closest("tr");
  if (!row || (key !== "ArrowDown" && key !== "ArrowUp")) return;
  const link = linkOf(key === "ArrowDown" ? row.nextElementSibling : row.previousElementSibling);
  if (link) {
    event.preventDefault();
    link.focus();
  }
}

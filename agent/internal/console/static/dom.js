// @ts-check
// The parts that pages are built from. Strings only ever become text nodes, so no record can become markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * Makes an element. The tag may end in ".class" parts; a function among the attributes is a listener.
 * @param {string} tag
 * @param {Record<string, any>} [attributes]
 * @param {...(Child | Child[])} children
 * @returns {any}
 */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split('.');
  const drawn = ['svg', 'path', 'line', 'text'].includes(name);
  const element = drawn ? document.createElementNS('http://www.w3.org/2000/svg', name) : document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element.addEventListener(key, value);
    else if (value !== false && value != null) element.setAttribute(key, value);
  }
  element.append(.../** @type {any[]} */ (children.flat().filter(Boolean)));
  return element;
}

/**
 * Replaces an element's content, unless that would change nothing or undo a selection, and keeps the focus on the same link.
 * @param {Element} element
 * @param {...(Child | Child[])} children
 */
export function fill(element, ...children) {
  const fresh = h('div', {}, ...children);
  const selection = getSelection();
  if (fresh.innerHTML === element.innerHTML || selection?.isCollapsed === false && element.contains(selection.anchorNode)) return;
  const focused = element.contains(document.activeElement) && document.activeElement?.getAttribute('href');
  element.replaceChildren(...fresh.childNodes);
  if (focused) [...element.querySelectorAll('a')].find(a => a.getAttribute('href') === focused)?.focus();
}

/**
 * @param {string} page
 * @param {Record<string, any>} [parameters]
 * @returns {string}
 */
export function href(page, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null)).toString();
  return `#/${page}${query && '?'}${query}`;
}

/** @type {(text: string, page: string, parameters?: Record<string, any>) => HTMLElement} */
export const link = (text, page, parameters) => h('a', { href: href(page, parameters) }, text);

/** @type {(text: string, target: string | false) => HTMLElement} */
export const step = (text, target) => h('a.button', target ? { href: target } : { 'aria-disabled': true }, text);

/** @type {(label: string, value: string) => HTMLElement} */
export const figure = (label, value) => h('div.card.figure', {}, h('span.dim', {}, label), h('b', {}, value));

/** @type {(title: string, ...children: (Child | Child[])[]) => HTMLElement} */
export const card = (title, ...children) => h('section.card', {}, h('h2', {}, title), ...children);

/**
 * @template Row
 * @param {Row[]} rows
 * @param {[title: string, cell: (row: Row) => Child | Child[], kind?: string][]} columns
 * @param {Child | Child[]} whenEmpty
 * @returns {HTMLElement}
 */
export function table(rows, columns, whenEmpty) {
  if (rows.length === 0) return h('p.empty', {}, whenEmpty);
  return h('div.scroll', {}, h('table', {},
    h('thead', {}, h('tr', {}, columns.map(([title, , kind]) => h('th', { scope: 'col', class: kind }, title)))),
    h('tbody', {}, rows.map(row => h('tr', {}, columns.map(([, cell, kind]) => h('td', { class: kind }, cell(row))))))));
}

/**
 * @param {{from: number, size: number, total: number}} list
 * @param {string} page
 * @param {URLSearchParams} query
 * @returns {Child}
 */
export function pager({ from, size, total }, page, query) {
  const at = (/** @type {number} */ row) => href(page, { ...Object.fromEntries(query), from: row });
  return total > size && h('div.row', {},
    h('span.dim', {}, `${count(from + 1)} to ${count(Math.min(from + size, total))} of ${count(total)}`),
    h('span.row.end', {}, step('Previous', from > 0 && at(Math.max(from - size, 0))), step('Next', from + size < total && at(from + size))));
}

/** @type {(n: number) => string} */
export const count = n => n.toLocaleString('en', { maximumFractionDigits: n < 10 ? 1 : 0 });

/** @type {(n: number) => string} */
export function bytes(n) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  const power = Math.min(Math.max(Math.floor(Math.log2(n) / 10), 0), units.length - 1);
  return `${count(n / 1024 ** power)} ${units[power]}`;
}

/** @type {(ms: number) => string} */
export function duration(ms) {
  if (ms < 1000) return `${count(ms)} ms`;
  return ms < 120_000 ? `${count(ms / 1000)} s` : `${count(ms / 60_000)} min`;
}

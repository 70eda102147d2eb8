// @ts-check
// The parts that pages are built from. Strings only ever become text nodes, so no record can become markup.
import { count } from './format.js';
import { morphChildren } from './morph.js';

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Child | Child[]} Children */
/**
 * @template Row
 * @typedef {[title: string, cell: (row: Row) => Children, kind?: string, sort?: string]} Column
 */

/**
 * Makes an element. The tag may end in ".class" parts; a function among the attributes is a listener.
 * @param {string} tag
 * @param {Record<string, any>} [attributes]
 * @param {...Children} children
 * @returns {any}
 */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split('.');
  const drawn = ['svg', 'path', 'line', 'text'].includes(name);
  const element = drawn ? document.createElementNS('http://www.w3.org/2000/svg', name) : document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === 'function') /** @type {any} */ (element)[`on${key}`] = value;
    else if (value !== false && value != null) element.setAttribute(key, value);
  }
  element.append(.../** @type {any[]} */ (children.flat(2).filter(Boolean)));
  return element;
}

/**
 * Changes an element's content in place. So the children that are given may not be those that end up in it.
 * @param {Element} element
 * @param {...Children} children
 */
export function fill(element, ...children) {
  const focused = /** @type {HTMLElement | null} */ (document.activeElement);
  morphChildren(element, h('div', {}, ...children));
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true }); // its row has moved
}

/** Shows what lies between backticks as code. @type {(text: string) => Child[]} */
export const prose = text => text.split('`').map((part, i) => i % 2 ? h('code', {}, part) : part);

/**
 * @param {string} page
 * @param {Record<string, any>} [parameters]
 * @returns {string}
 */
export function href(page, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null)).toString();
  return `#/${page}${query && '?'}${query}`;
}

/** Opens a page, or loads it again. @param {string} page @param {Record<string, any>} parameters */
export function go(page, parameters) {
  if (location.hash === href(page, parameters)) dispatchEvent(new Event('hashchange'));
  else location.hash = href(page, parameters);
}

/** @type {(text: string, page: string, parameters?: Record<string, any>) => HTMLElement} */
export const link = (text, page, parameters) => h('a', { href: href(page, parameters) }, text);

/** @type {(text: string, target: string | false) => HTMLElement} */
export const step = (text, target) => h('a.button', target ? { href: target, click: () => void (location.hash === target && dispatchEvent(new Event('hashchange'))) } : { 'aria-disabled': true }, text);

/** @type {(label: string, value: string) => HTMLElement} */
export const figure = (label, value) => h('div.card.figure', {}, h('span.dim', {}, label), h('b', {}, value));

/** @type {(title: string, ...children: Children[]) => HTMLElement} */
export const card = (title, ...children) => h('section.card', {}, h('h2', {}, title), ...children);

/** It copies without the clipboard API, which a page over plain HTTP lacks. @type {(label: string, text: string) => HTMLElement} */
export const copyButton = (label, text) => h('button.end', {
  click: (/** @type {any} */ { target }) => {
    document.addEventListener('copy', event => {
      event.clipboardData?.setData('text/plain', text);
      event.preventDefault();
    }, { once: true });
    target.textContent = document.execCommand('copy') ? 'Copied' : 'The browser refused';
    setTimeout(() => target.textContent = label, 2000);
  },
}, label);

/**
 * A row keeps its elements from one refresh to the next, by its id or name, or its topic and partition.
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 * @param {Children} whenEmpty
 * @param {{page: string, query: URLSearchParams}} [sorting] Where the headings of columns that have a sort lead.
 * @returns {HTMLElement}
 */
export function table(rows, columns, whenEmpty, sorting) {
  if (rows.length === 0) return h('p.empty', {}, whenEmpty);
  const heading = (/** @type {Column<Row>} */ [title, , kind, sort]) => {
    if (!sorting || !sort) return h('th', { scope: 'col', class: kind }, title);
    const chosen = (sorting.query.get('sort') ?? 'name') === sort;
    return h('th', { scope: 'col', class: kind, 'aria-sort': chosen && (sort === 'name' ? 'ascending' : 'descending') },
      link(title, sorting.page, { ...Object.fromEntries(sorting.query), sort, from: null }));
  };
  const keyOf = (/** @type {any} */ row) => [row.id, row.name, row.subject, row.topic, row.partition].join(' ');
  return h('div.scroll', {}, h('table', {},
    h('thead', {}, h('tr', {}, columns.map(heading))),
    h('tbody', {}, rows.map(row => h('tr', { 'data-key': keyOf(row) }, columns.map(([title, cell, kind]) => h('td', { class: kind, 'data-title': title }, cell(row))))))));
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

// @ts-check
import { follow } from './api.js';
import { fill, h, href, pager, table } from './dom.js';

/**
 * A page that is one searchable list.
 * @param {import('./api.js').Visit} visit
 * @param {string} page
 * @param {string} title
 * @param {Parameters<typeof table<any>>[1]} columns
 * @param {Parameters<typeof table>[2]} whenEmpty
 */
export function searchableList(visit, page, title, columns, whenEmpty) {
  const { main, query } = visit;
  const body = h('section.card');
  const refresh = follow(visit, page, list => {
    fill(body, table(list.rows, columns, query.get('search') ? 'Nothing matches.' : whenEmpty), pager(list, page, query));
  });
  const search = h('input.end', { type: 'search', placeholder: 'Search (press /)', 'aria-label': `Search ${page}`, value: query.get('search') });
  search.addEventListener('input', () => {
    query.set('search', search.value);
    query.delete('from');
    history.replaceState(null, '', href(page, Object.fromEntries(query)));
    refresh();
  });
  main.append(h('div.row', {}, h('h1', {}, title), search), body);
}

// @ts-check
import { follow, session } from './api.js';
import { fill, h, href, pager, table } from './dom.js';

/** What an empty list says, unless ACLs may be hiding things. @type {(things: string, otherwise: import('./dom.js').Children) => import('./dom.js').Children} */
export const none = (things, otherwise) => session.restricted ? `${things}: none that you may see.` : otherwise;

/**
 * A page that is one searchable list.
 * @param {import('./api.js').Visit} visit
 * @param {string} page
 * @param {string} title
 * @param {import('./dom.js').Column<any>[]} columns
 * @param {(list: any) => import('./dom.js').Children} whenEmpty
 * @param {...import('./dom.js').Child} actions
 * @returns {() => Promise<void>} Refreshes it.
 */
export function searchableList(visit, page, title, columns, whenEmpty, ...actions) {
  const { main, query } = visit;
  const body = h('section.card');
  const refresh = follow(visit, page, list => {
    const empty = query.get('search') ? none('Matches', 'Nothing matches.') : none(title, whenEmpty(list));
    fill(body, table(list.rows, columns, empty, { page, query }), pager(list, page, query));
  });
  const search = h('input.end', { type: 'search', placeholder: 'Search (press /)', 'aria-label': `Search ${page}`, value: query.get('search') });
  search.addEventListener('input', () => {
    query.set('search', search.value);
    query.delete('from');
    history.replaceState(null, '', href(page, Object.fromEntries(query)));
    refresh();
  });
  main.append(h('div.row', {}, h('h1', {}, title), ...actions, search), body);
  return refresh;
}

// @ts-check
import { follow } from './api.js';
import { bytes, card, count, figure, fill, h, href, link, pager, table } from './dom.js';
import { searchableList } from './list.js';

/** @param {import('./api.js').Visit} visit */
export function topics(visit) {
  searchableList(visit, 'topics', 'Topics', [
    ['Name', t => [link(t.name, 'topic', { name: t.name }), ' ', quickTag(t)]],
    ['Partitions', t => count(t.partitions), 'number'],
    ['Offsets', t => count(t.offsets), 'number'],
    ['Size', t => bytes(t.bytes), 'number'],
  ], ['No topics yet. Make one with ', h('code', {}, 'millrace topic create NAME')]);
}

/** @param {any} t */
function quickTag(t) {
  return t.quick && h('span.tag', { title: 'Records are acknowledged from etcd' }, 'quick');
}

const kinds = { segment: 'sealed segments', pack: 'packs', intake: 'intake' };

/** @param {import('./api.js').Visit} visit */
export function topic(visit) {
  follow(visit, 'topic', t => fill(visit.main,
    h('div.row', {}, h('h1', {}, t.name), quickTag(t), h('a.button.primary.end', { href: href('records', { name: t.name }) }, 'Browse records')),
    h('div.columns.narrow', {}, figure('Partitions', count(t.partitions)), figure('Offsets', count(t.offsets)), figure('Size, as consumers get it', bytes(t.bytes))),
    h('section.card', {},
      h('div.row', {}, h('h2', {}, 'Partitions'), h('span.row.end.dim', {}, Object.entries(kinds).map(([kind, label]) => h(`span.key.${kind}`, {}, label)))),
      table(t.page.rows, [
        ['Partition', p => link(String(p.index), 'records', { name: t.name, partition: p.index })],
        ['Start', p => count(p.start), 'number'],
        ['Last stable', p => count(p.stable), 'number'],
        ['End', p => count(p.end), 'number'],
        ['Size', p => bytes(p.bytes), 'number'],
        ['Where it lies, oldest first', p => layout(p.stretches, p.bytes), 'grow'],
      ], ''),
      pager(t.page, 'topic', visit.query)),
    t.settings && card('Settings', table(t.settings, [
      ['Name', s => s.name], ['Value', s => h('code', {}, s.value || 'none')], ['Source', s => s.own ? 'this topic' : h('span.dim', {}, 'default')],
    ], ''))));
}

/** @param {any[]} stretches @param {number} total @returns {HTMLElement} */
function layout(stretches, total) {
  if (stretches.length === 0) return h('span.dim', {}, 'empty');
  const describe = (/** @type {any} */ s) => `${s.kind}: offsets ${count(s.base)} to ${count(s.end - 1)}, ${bytes(s.bytes)}`;
  return h('div.layout', { role: 'img', 'aria-label': stretches.map(describe).join('; ') }, stretches.map(s => {
    const bar = h(`span.${s.kind}`, { title: describe(s) });
    bar.style.flexGrow = String(1000 * s.bytes / total);
    return bar;
  }));
}

// @ts-check
import { follow } from './api.js';
import { changeSetting, createTopic, restoreTopic, sendRecord } from './changes.js';
import { action } from './dialog.js';
import { figure, fill, h, href, link, pager, table } from './dom.js';
import { bytes, count, counted, duration, meaning, moment } from './format.js';
import { searchableList } from './list.js';

/** @type {(size: any) => string} */
const records = size => (size.records_at_most && size.records > 0 ? '≤ ' : '') + count(size.records);

/** @type {import('./dom.js').Column<any>[]} */
const sizes = [['Records', records, 'number', 'records'], ['Size', t => bytes(t.bytes), 'number', 'size'], ['In the bucket', t => bytes(t.stored_bytes), 'number', 'stored']];

/** @param {import('./api.js').Visit} visit */
export function topics(visit) {
  searchableList(visit, 'topics', 'Topics', [
    ['Name', t => [link(t.name, 'topic', { name: t.name }), ' ', quickTag(t)], 'name', 'name'],
    ['Partitions', t => count(t.partitions), 'number'],
    ...sizes,
  ], () => ['No topics yet. Make one with ', h('code', {}, 'millrace topic create NAME')], action('Create a topic', createTopic), link('Deleted topics', 'deleted'));
}

/** @param {import('./api.js').Visit} visit */
export function deleted(visit) {
  searchableList(visit, 'deleted', 'Deleted topics', [
    ['Name', t => t.name, 'name'], ['Deleted', t => moment(t.deleted_ms), 'unbroken'], ['Partitions', t => count(t.partitions), 'number'],
    ...sizes.map(column => /** @type {any} */ (column.slice(0, 3))),
    ['To bring it back', t => action('Restore', () => restoreTopic(t)) || h('code', {}, `millrace topic restore --id ${t.id.slice(0, 8)} ${t.name}`)],
  ], list => list.graceMs ? `No topic was deleted in the last ${duration(list.graceMs)}.` : 'This cluster keeps no deleted topics: see millrace.undo.ms.');
}

/** @param {any} t */
function quickTag(t) {
  return t.quick && h('span.tag', { title: 'Records are acknowledged from etcd' }, 'quick');
}

const kinds = { segment: 'sealed segments', pack: 'packs', intake: 'intake' };

/** @param {import('./api.js').Visit} visit */
export function topic(visit) {
  const refresh = follow(visit, 'topic', t => fill(visit.main,
    h('div.row', {}, h('h1', {}, t.name), quickTag(t),
      h('span.row.end', {}, action('Send a record', () => sendRecord(t.name)), h('a.button.primary', { href: href('records', { name: t.name }) }, 'Browse records'))),
    h('div.columns.narrow', {}, figure('Partitions', count(t.partitions)), figure('Records', records(t)), figure('Size, as consumers get it', bytes(t.bytes)), figure('In the bucket', bytes(t.stored_bytes))),
    t.dropped > 0 && h('p.dim', {}, `${counted(t.dropped, 'offset')} that it has lately dropped can still be saved: `, h('code', {}, `millrace topic restore --dropped --as NEW ${t.name}`)),
    h('section.card', {},
      h('div.row', {}, h('h2', {}, 'Partitions'), h('span.row.end.dim', {}, Object.entries(kinds).map(([kind, label]) => h(`span.key.${kind}`, {}, label)))),
      table(t.page.rows, [
        ['Partition', p => link(String(p.index), 'records', { name: t.name, partition: p.index })],
        ['Start', p => count(p.start), 'number'],
        ['Last stable', p => count(p.stable), 'number'],
        ['End', p => count(p.end), 'number'],
        ...sizes,
        ['Where it lies, oldest first', p => layout(p.stretches, p.bytes), 'grow'],
      ], ''),
      pager(t.page, 'topic', visit.query)),
    t.settings && h('section.card', {}, h('div.row', {}, h('h2', {}, 'Settings'), h('span.end', {}, action('Change another', () => changeSetting(t, null, refresh)))),
      table(t.settings, [
        ['Name', s => s.name, 'name'], ['Value', s => [h('code', {}, s.value || 'none'), ' ', h('span.dim', {}, meaning(s.name, s.value))]],
        ['Source', s => s.own ? 'this topic' : h('span.dim', {}, 'default')], ['', s => action('Change', () => changeSetting(t, s, refresh)), 'number'],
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

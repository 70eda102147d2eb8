// @ts-check
import { follow } from './api.js';
import { card, count, duration, figure, fill, h, link, pager, table } from './dom.js';
import { searchableList } from './list.js';

/** @type {(state: string) => HTMLElement} */
const stateTag = state => h({ Stable: 'span.tag.good', Empty: 'span.tag' }[state] ?? 'span.tag.warn', {}, state);

/** @param {import('./api.js').Visit} visit */
export function groups(visit) {
  searchableList(visit, 'groups', 'Groups', [
    ['Name', g => link(g.name || '(no name)', 'group', { name: g.name })],
    ['State', g => stateTag(g.state)],
    ['Protocol', g => g.protocol],
    ['Members', g => count(g.members), 'number'],
    ['Lag', g => count(g.lag), 'number'],
  ], ['No groups yet. Start one with ', h('code', {}, 'millrace consume TOPIC --group NAME')]);
}

/** @param {import('./api.js').Visit} visit */
export function group(visit) {
  const none = () => h('span.dim', {}, '–');
  follow(visit, 'group', g => fill(visit.main,
    h('div.row', {}, h('h1', {}, g.name), stateTag(g.state)),
    h('div.columns.narrow', {}, figure('Lag', count(g.lag)), figure('Members', count(g.members)), figure('Protocol', g.protocol),
      g.protocol === 'share' ? figure('Dead letters waiting', count(g.undeliverable)) : ''),
    card('Offsets', table(g.page.rows, [
      ['Topic', o => link(o.topic, 'topic', { name: o.topic })],
      ['Read by', o => o.client || (g.protocol === 'share' && g.members ? 'shared' : none())],
      ['Partition', o => String(o.partition), 'number'],
      [g.protocol === 'share' ? 'Settled up to' : 'Committed', o => o.committed < 0 ? none() : link(count(o.committed), 'records', { name: o.topic, partition: o.partition, offset: o.committed }), 'number'],
      ['End', o => count(o.end), 'number'],
      ['Lag', o => count(o.lag), 'number'],
    ], 'It has committed nothing.'), pager(g.page, 'group', visit.query)),
    card('Members', table(g.memberRows, [
      ['Client', m => m.client], ['Host', m => m.host.replace(/^\//, ''), 'unbroken'], ['Member', m => [m.id, m.instance && h('div.dim', {}, `static, as ${m.instance}`)]],
      ['Partitions', m => count(m.partitions), 'number'],
    ], 'It has no members now.'))));
}

/** @param {import('./api.js').Visit} visit */
export function transactions(visit) {
  follow(visit, 'transactions', list => fill(visit.main,
    h('h1', {}, 'Open transactions'),
    h('section.card', {}, table(list.rows, [
      ['Transactional id', t => t.id],
      ['Topics', t => h('span.row', {}, t.topics.map((/** @type {string} */ name) => link(name, 'topic', { name })))],
      ['Partitions', t => count(t.partitions), 'number'],
      ['Producer', t => `${t.producer}, epoch ${t.epoch}`, 'number'],
      ['Open for', t => duration(t.ageMs), 'number'],
      ['Time-out', t => duration(t.timeoutMs), 'number'],
    ], 'No transaction is open, so consumers with read_committed wait for none.'), pager(list, 'transactions', visit.query))));
}

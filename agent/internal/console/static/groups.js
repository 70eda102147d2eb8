// @ts-check
import { follow } from './api.js';
import { resetGroup } from './changes.js';
import { action } from './dialog.js';
import { card, figure, fill, h, link, pager, table } from './dom.js';
import { count, counted, duration } from './format.js';
import { none, searchableList } from './list.js';

/** @type {(lag: any) => string} */
const behind = lag => lag.behind_ms || lag.behind_at_least ? (lag.behind_at_least ? '≥ ' : '') + duration(lag.behind_ms) : '–';

/** @type {(lag: any) => string} */
const lastCommit = lag => lag.commit_age_ms < 0 ? '–' : `${duration(lag.commit_age_ms)} ago`;

/** @type {(g: any) => import('./dom.js').Child} */
const trendTag = g => g.lag > 0 && g.trend && h(g.trend === 'growing' ? 'span.tag.warn' : 'span.tag', {}, g.trend);

/** @type {import('./dom.js').Column<any>[]} */
const lags = [['Lag', g => [trendTag(g), ' ', count(g.lag)], 'number', 'lag'], ['Behind by', behind, 'number', 'behind'], ['Last commit', lastCommit, 'number', 'commit']];

/** @type {(state: string) => HTMLElement} */
const stateTag = state => h({ Stable: 'span.tag.good', Empty: 'span.tag' }[state] ?? 'span.tag.warn', {}, state);

/** @param {import('./api.js').Visit} visit */
export function groups(visit) {
  searchableList(visit, 'groups', 'Groups', [
    ['Name', g => link(g.name || '(no name)', 'group', { name: g.name }), 'name', 'name'],
    ['State', g => stateTag(g.state)],
    ['Protocol', g => g.protocol],
    ['Members', g => count(g.members), 'number'],
    ...lags,
  ], () => ['No groups yet. Start one with ', h('code', {}, 'millrace consume TOPIC --group NAME')]);
}

/** @param {import('./api.js').Visit} visit */
export function group(visit) {
  const dash = () => h('span.dim', {}, '–');
  const refresh = follow(visit, 'group', g => fill(visit.main,
    h('div.row', {}, h('h1', {}, g.name), stateTag(g.state), trendTag(g), h('span.end', {}, action('Reset offsets', () => resetGroup(g.name, refresh)))),
    h('div.columns.narrow', {}, figure('Lag', count(g.lag)), figure('Behind by', behind(g)), figure('Last commit', lastCommit(g)),
      figure('Members', count(g.members)), figure('Protocol', g.protocol),
      g.protocol === 'share' ? figure('Dead letters waiting', count(g.undeliverable)) : ''),
    card('Offsets', table(g.page.rows, [
      ['Topic', o => link(o.topic, 'topic', { name: o.topic }), 'name', 'name'],
      ['Read by', o => o.client || (g.protocol === 'share' && g.members ? 'shared' : dash())],
      ['Partition', o => String(o.partition), 'number'],
      [g.protocol === 'share' ? 'Settled up to' : 'Committed', o => o.committed < 0 ? dash() : link(count(o.committed), 'records', { name: o.topic, partition: o.partition, offset: o.committed }), 'number'],
      ['End', o => count(o.end), 'number'],
      ...lags,
    ], none('Offsets', 'It has committed nothing.'), { page: 'group', query: visit.query }), pager(g.page, 'group', visit.query)),
    card('Members', table(g.memberRows, [
      ['Client', m => m.client, 'name'], ['Host', m => m.host.replace(/^\//, ''), 'unbroken'], ['Member', m => [m.id, m.instance && h('div.dim', {}, `static, as ${m.instance}`)], 'name'],
      ['Partitions', m => count(m.partitions), 'number'],
    ], 'It has no members now.'))));
}

/** @param {import('./api.js').Visit} visit */
export function transactions(visit) {
  follow(visit, 'transactions', list => fill(visit.main,
    h('h1', {}, 'Open transactions'),
    h('section.card', {}, table(list.rows, [
      ['Transactional id', t => t.id, 'name'],
      ['Topics', t => h('span.row', {}, t.topics.map((/** @type {string} */ name) => link(name, 'topic', { name })), t.moreTopics > 0 && h('span.dim', {}, `and ${counted(t.moreTopics, 'more topic')}`))],
      ['Partitions', t => count(t.partitions), 'number'],
      ['Producer', t => `${t.producer}, epoch ${t.epoch}`, 'number'],
      ['Open for', t => duration(t.ageMs), 'number'],
      ['Time-out', t => duration(t.timeoutMs), 'number'],
    ], none('Open transactions', 'No transaction is open, so consumers with read_committed wait for none.')), pager(list, 'transactions', visit.query))));
}

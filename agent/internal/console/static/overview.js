// @ts-check
import { follow, session } from './api.js';
import { chart } from './chart.js';
import { card, figure, fill, h, link, prose, table } from './dom.js';
import { bytes, count, duration } from './format.js';
import { billTitle, dollars, price } from './prices.js';

const secondsPerMonth = 730 * 3600;
/** The bill takes its request rates from this many of the last samples: a minute's. */
const billSamples = 30;

/** @type {(n: number) => string} */
const rate = n => `${bytes(n)}/s`;

/** @param {import('./api.js').Visit} visit */
export function overview(visit) {
  const heading = h('div.row'), verdict = h('div.stack', {}, h('p.verdict.dim', {}, 'Asking the agents how they are…')), upper = h('div.stack'), agents = h('section.card'), bill = monthlyBill();
  visit.main.append(heading, verdict, upper, h('div.columns.wide', {}, agents, bill.element));
  let address = '';
  follow(visit, 'health', health => fill(verdict, h(health.healthy ? 'p.verdict.good' : 'p.verdict.bad', { role: 'status' }, health.summary),
    health.problems.map(problemView), health.empty && firstRecord(address)));
  follow(visit, 'overview', ({ cluster, figures, agents: rows }) => {
    address = rows.find((/** @type {any} */ a) => a.self)?.address;
    fill(heading, h('h1', {}, 'Overview'), h('span.dim.end', {}, 'cluster ', h('code', {}, cluster)));
    fill(upper, figures ? load(figures) : h('p.dim', {}, 'Load and cost need DESCRIBE on the cluster.'));
    rows.sort((/** @type {any} */ a, /** @type {any} */ b) => a.zone.localeCompare(b.zone) || a.address.localeCompare(b.address));
    fill(agents, h('h2', {}, 'Agents by zone'), table(rows, [
      ['Zone', a => a.zone || h('span.dim', {}, 'none')],
      ['Agent', a => [h('div', {}, a.address, ' ', a.self && h('span.tag', {}, 'this one'), a.draining && h('span.tag.warn', {}, 'stopping')),
        h('small.dim', {}, `node ${a.node} · ${a.version}`)]],
      ['Leases', a => count(a.leases), 'number'],
      ['In', a => figures ? rate(a.in) : '–', 'number'],
      ['Out', a => figures ? rate(a.out) : '–', 'number'],
    ], 'No agent has a session.'));
    bill.show(figures);
  });
}

/** @param {any} p @returns {HTMLElement} */
function problemView(p) {
  return h(`p.notice.${p.severity}`, {}, h('b', {}, p.group ? link(p.title, 'group', { name: p.group }) : p.title, p.agents && h('span.dim', {}, ` on ${p.agents.join(', ')}`)), prose(p.remedy));
}

/** @param {string} address @returns {HTMLElement} */
function firstRecord(address) {
  const brokers = address && address !== '127.0.0.1:9092' ? ` --brokers ${address}` : '';
  return card('Send a first record', h('pre', {}, `millrace topic create greetings${brokers}\necho hello | millrace produce greetings${brokers}`),
    h('p.dim', {}, 'Or point any Kafka client at the agents below', session.writes && [', or make a topic under ', link('Topics', 'topics')], '.'));
}

/** @param {any} f @returns {HTMLElement[]} */
function load(f) {
  return [
    h('div.columns.narrow', {}, figure('Topics', count(f.topics)), figure('Partitions', count(f.partitions)), figure('Groups', count(f.groups)),
      figure(session.onDisk ? 'In the directory' : 'In the bucket', bytes(f.storedBytes)), figure(`etcd, of ${bytes(f.etcdQuota)}`, bytes(f.etcdBytes))),
    h('div.columns', {},
      chart('Throughput', f.history, [['in', 'in'], ['out', 'out']], rate, { base: 1024, least: 2048 }),
      chart('Acknowledgement latency', f.history, [['median', 'p50'], ['p99', 'p99']], s => duration(s * 1000), { base: 10, least: 0.01, gaps: true }),
      chart('Bucket requests', f.history, [['PUT', 'puts'], ['GET', 'gets']], n => `${count(n)}/s`, { base: 10, least: 2 })),
    ...quickWays(f),
  ];
}

/** @type {Record<string, string>} */
const detours = {
  over_budget: 'The budget for quick topics is spent',
  large: 'The batch, or the queue before it, is large',
  etcd_slow: 'etcd is slow',
  etcd_filling: 'etcd is filling',
  backup_behind: 'The backup is behind',
  starting: 'The topic is only just quick',
};

/** Nothing, unless quick topics were written to in the time of the charts. @param {any} f @returns {HTMLElement[]} */
function quickWays(f) {
  /** @type {Record<string, number>} */
  const sums = {};
  for (const p of f.history) for (const way in p.quick) sums[way] = (sums[way] ?? 0) + p.quick[way];
  const ways = Object.keys(sums).sort((a, b) => sums[b] - sums[a]), total = ways.reduce((sum, way) => sum + sums[way], 0);
  if (ways.length === 0) return [];
  return [card('Writes to quick topics', table(ways, [
    ['Acknowledged from', way => way === 'etcd' ? 'etcd' : 'the bucket'],
    ['Why', way => way === 'etcd' ? '' : detours[way] ?? way],
    ['Now', way => rate(f.history.at(-1).quick?.[way] ?? 0), 'number'],
    ['Mean, up to 5 minutes', way => rate(sums[way] / f.history.length), 'number'],
    ['Share', way => `${(100 * sums[way] / total).toFixed(1)}%`, 'number'],
  ], ''), h('small.dim', {}, `${bytes(f.restingBytes)} rest in etcd until the backup has stored them.`))];
}

function monthlyBill() {
  /** @type {any} */
  let figures;
  const perSecond = (/** @type {string} */ field) => {
    const recent = figures.history.slice(-billSamples);
    return recent.reduce((/** @type {number} */ sum, /** @type {any} */ p) => sum + p[field], 0) / Math.max(recent.length, 1);
  };
  const requests = (/** @type {string} */ field) => () => [`${count(perSecond(field))}/s`, perSecond(field) * secondsPerMonth];
  const changed = () => show(figures);
  const items = [
    { ...price('puts', changed), use: requests('puts') },
    { ...price('gets', changed), use: requests('gets') },
    { ...price('stored_bytes', changed), use: () => [bytes(figures.storedBytes), figures.storedBytes] },
  ].map(item => ({ ...item, used: h('span'), cost: h('span') }));
  const total = h('b', { id: 'bill' });
  const element = h('section.card', { hidden: true },
    h('div.figure', {}, h('h2', {}, billTitle()), total),
    table(items, [['Item', i => i.name], ['Now', i => i.used, 'number'], ['Price in $', i => i.field], ['A month', i => i.cost, 'number']], ''),
    h('small.dim', {}, 'From the last minute of all agents. Machines, etcd and transfer are not in it. ', link('See it by topic', 'cost')));

  /** @param {any} latest */
  function show(latest) {
    figures = latest;
    element.hidden = !figures;
    if (!figures) return;
    let sum = 0;
    for (const item of items) {
      const [used, amount] = item.use();
      const cost = item.of(Number(amount));
      item.used.textContent = used;
      item.cost.textContent = dollars(cost);
      sum += cost;
    }
    total.textContent = dollars(sum);
  }
  return { element, show };
}

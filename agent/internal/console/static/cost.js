// @ts-check
import { follow } from './api.js';
import { card, figure, fill, h, href, link, pager, step, table } from './dom.js';
import { bytes, duration } from './format.js';
import { billTitle, dollars, price } from './prices.js';

const pageRows = 50;

/** @param {import('./api.js').Visit} visit */
export function cost(visit) {
  const byPrefix = visit.query.get('by') === 'prefix', body = h('div.stack');
  /** @type {any} */
  let bill;
  const items = [price('stored_bytes', draw), price('puts', draw), price('gets', draw), price('etcd_bytes', draw)];
  visit.main.append(
    h('div.row', {}, h('h1', {}, 'Cost'), h('span.row.end', {}, step('By topic', byPrefix && href('cost')), step('By prefix', !byPrefix && href('cost', { by: 'prefix' })))),
    body, card('Prices in $', table(items, [['Item', i => i.name], ['Price', i => i.field]], '')));
  follow(visit, 'cost', latest => {
    bill = latest;
    draw();
  });

  function draw() {
    if (!bill) return;
    const sum = (/** @type {number[]} */ numbers) => numbers.reduce((a, b) => a + b, 0);
    /** @type {any[]} */
    const parts = bill.parts.map((/** @type {any} */ p) => ({ ...p, total: sum(items.map(i => i.of(p[i.item]))) }));
    parts.sort((a, b) => b.total - a.total);
    const whole = sum(parts.map(p => p.total)), from = Math.max(Number(visit.query.get('from')) || 0, 0);
    /** @type {import('./dom.js').Column<any>[]} */
    const columns = items.map(i => [i.name, p => dollars(i.of(p[i.item])), 'number']);
    fill(body,
      bill.missing.length > 0 && h('p.notice', {}, h('b', {}, 'Some requests are missing'), `No answer came from node ${bill.missing.join(', ')}, which may be an older build.`),
      h('div.columns.narrow', {}, figure(billTitle(), dollars(whole)), items.map(i => figure(i.name, dollars(sum(parts.map(p => i.of(p[i.item]))))))),
      h('section.card', {},
        table(parts.slice(from, from + pageRows), [
          [byPrefix ? 'Prefix' : 'Topic', p => p.name.startsWith('(') ? h('span.dim', {}, p.name) : byPrefix ? link(p.name, 'topics', { search: p.name }) : link(p.name, 'topic', { name: p.name }), 'name'],
          ['In the bucket', p => bytes(p.stored_bytes), 'number'],
          ...columns,
          ['A month', p => h('b', {}, dollars(p.total)), 'number'],
        ], 'Nothing costs anything yet.'),
        pager({ from, size: pageRows, total: parts.length }, 'cost', visit.query),
        h('small.dim', {}, `From at least the last ${duration(bill.seconds * 1000)} of each agent. Machines and clients’ traffic are not in it.`)));
  }
}

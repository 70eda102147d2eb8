// @ts-check
import { ask, pause, report } from './api.js';
import { bytes, count, fill, h, href, link, step } from './dom.js';

/** A live tail keeps this many records, and asks at most this often. */
const tailRows = 200, tailPauseMs = 300;

/** @param {import('./api.js').Visit} visit */
export async function records({ main, query, signal }) {
  const name = query.get('name') ?? '', partition = query.get('partition') ?? '0', live = query.has('live');
  const here = (/** @type {Record<string, any>} */ position) => href('records', { name, partition, ...position });
  const list = h('section.card'), footer = h('div.row');
  main.append(h('h1', {}, link(name, 'topic', { name }), h('span.dim', {}, ' / records')));
  let page = await ask('records', query, { signal }).catch(report);
  if (!page) return;

  const draw = () => fill(footer,
    h('span.dim', {}, page.end > page.start ? `Offsets ${count(page.start)} to ${count(page.end - 1)}` : 'No offsets yet',
      page.stable < page.end && `; from ${count(page.stable)} on they wait for an open transaction`),
    !live && h('span.row.end', {}, step('Oldest', page.from > page.start && here({ offset: 0 })),
      step('Earlier', page.from > page.start && here({ offset: Math.max(page.from - page.size, 0) })),
      step('Later', page.next < page.stable && here({ offset: page.next })), step('Newest', page.next < page.stable && here({}))));
  const empty = h('p.empty', {}, live ? 'Waiting for records…' : 'No records here.');
  const rows = page.rows.map(recordView);
  fill(list, rows.length ? (live ? rows.reverse() : rows) : empty);
  draw();
  main.append(controls(query, page.partitions, live, here), footer, list);

  while (live && !signal.aborted) {
    await pause(tailPauseMs);
    try {
      // A tail that cannot keep up skips to the newest.
      const behind = page.stable - page.next > tailRows;
      page = await ask('records', { name, partition, wait: 1, ...(behind ? {} : { offset: page.next }) }, { signal });
      if (page.rows.length) empty.remove();
      list.prepend(...page.rows.map(recordView).reverse());
      while (list.children.length > tailRows) list.lastChild.remove();
      draw();
      report();
    } catch (error) {
      report(error);
      await pause(2000);
    }
  }
}

/**
 * @param {URLSearchParams} query
 * @param {number} partitions
 * @param {boolean} live
 * @param {(position: Record<string, any>) => string} here
 * @returns {HTMLElement}
 */
function controls(query, partitions, live, here) {
  const partition = h('input', { type: 'number', min: 0, max: partitions - 1, required: true, value: query.get('partition') ?? 0 });
  const offset = h('input', { type: 'number', min: 0, placeholder: 'newest', value: query.get('offset'), input: () => time.value = '' });
  const ms = Number(query.get('time') ?? NaN);
  const local = ms >= 0 && ms < 1e14 && new Date(ms - new Date(ms).getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
  const time = h('input', { type: 'datetime-local', step: 1, value: local, input: () => offset.value = '' });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const target = here({ partition: partition.value, offset: offset.value || null, time: time.value ? new Date(time.value).getTime() : null });
    if (location.hash === target) dispatchEvent(new Event('hashchange'));
    else location.hash = target;
  };
  const toggle = () => location.hash = here({ partition: partition.value, live: live ? null : 1 });
  return h('form.row', { submit },
    h('label', {}, 'Partition', partition), h('label', {}, 'From offset', offset), h('label', {}, 'or time', time), h('button', {}, 'Show'),
    h('button.end', { type: 'button', 'aria-pressed': String(live), click: toggle }, 'Live tail'));
}

/** @param {any} data @returns {HTMLElement} */
function inline(data) {
  if (data.kind === 'null') return h('span.dim', {}, 'null');
  // Of a hex dump, keep only the columns of digits.
  const digits = () => data.text.split('\n').map((/** @type {string} */ line) => line.slice(10, 59).trim()).join(' ');
  return h('code', {}, data.kind === 'hex' ? digits() : data.text || '""', data.cut && '…');
}

/** @param {any} r @returns {HTMLElement} */
function recordView(r) {
  const when = new Date(r.ms), value = r.value;
  const stamp = r.ms >= 0 && !isNaN(when.getTime()) && `${when.toLocaleString('sv')}.${String(when.getMilliseconds()).padStart(3, '0')}`;
  return h('article.record', {},
    h('div.row', {}, h('b', {}, count(r.offset)), h('span.dim', {}, stamp), r.aborted && h('span.tag.warn', {}, 'aborted'),
      r.key.kind !== 'null' && h('span.dim', {}, 'key ', inline(r.key)),
      r.headers.map((/** @type {any[]} */ [key, data]) => h('span.dim', {}, inline(key), ' = ', inline(data))),
      value.schema && link(`schema ${value.schema}`, 'subject', { id: value.schema }), value.undecoded && h('span.dim', {}, `not decoded: ${value.undecoded}`),
      h('small.dim.end', {}, value.kind === 'null' ? 'no value' : `${value.kind === 'hex' ? 'binary' : value.kind}, ${bytes(value.bytes)}${value.cut ? ', cut short here' : ''}`)),
    value.text && h('pre', {}, value.text));
}

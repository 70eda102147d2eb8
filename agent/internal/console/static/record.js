// @ts-check
import { insist } from './api.js';
import { card, copyButton, h, link, table } from './dom.js';
import { bytes, count, counted, moment } from './format.js';

/** Of a hex dump, it keeps only the columns of digits. @type {(data: any) => string} */
const plain = data => data.kind === 'hex' ? data.text.split('\n').map((/** @type {string} */ line) => line.slice(10, 59).trim()).join(' ') : data.text;

/** @type {(data: any) => HTMLElement} */
const inline = data => data.kind === 'null' ? h('span.dim', {}, 'null') : h('code', {}, plain(data) || '""', data.cut && h('span.dim', {}, `… cut short, of ${bytes(data.bytes)}`));

/** @type {(data: any) => string} */
const about = data => data.kind === 'null' ? 'no value' : `${data.kind === 'hex' ? 'binary' : data.kind}, ${bytes(data.bytes)}${data.cut ? ', cut short here' : ''}`;

/** @type {(data: any) => import('./dom.js').Child[]} */
const schemaNote = data => [data.schema && link(`schema ${data.schema}`, 'subject', { id: data.schema }), data.undecoded && h('span.dim', {}, `not decoded: ${data.undecoded}`)];

/** One record in a list. @param {any} r @param {string} name @param {string} id The topic's. @returns {HTMLElement} */
export function recordView(r, name, id) {
  const whole = (/** @type {string} */ text) => link(text, 'record', { name, partition: r.partition, offset: r.offset, id });
  return h('article.record', { 'data-key': `${r.partition} ${r.offset}` },
    h('div.row', {}, h('b', {}, whole(`partition ${r.partition}, offset ${count(r.offset)}`)), h('span.dim', {}, moment(r.ms, true)), r.aborted && h('span.tag.warn', {}, 'aborted'),
      r.key.kind !== 'null' && h('span.dim', {}, 'key ', inline(r.key)),
      r.headers.map((/** @type {any[]} */ [key, data]) => h('span.dim', {}, inline(key), ' = ', inline(data))), r.moreHeaders > 0 && whole(`and ${counted(r.moreHeaders, 'more header')}`),
      schemaNote(r.value), h('small.dim.end', {}, about(r.value), r.value.cut && [': ', whole('open in full')])),
    r.value.text && h('pre', { tabindex: r.value.text.length > 400 && 0 }, r.value.text));
}

/** @param {import('./api.js').Visit} visit */
export async function record({ main, query, signal }) {
  const name = query.get('name') ?? '';
  main.append(h('h1', {}, link(name, 'topic', { name }), h('span.dim', {}, ' / '), link('records', 'records', { name })));
  const r = await insist('record', query, { signal });
  const part = (/** @type {string} */ title, /** @type {any} */ data) => h('section.card', {},
    h('div.row', {}, h('h2', {}, title), h('span.dim', {}, about(data)), schemaNote(data), data.text && copyButton(`Copy the ${title.toLowerCase()}`, plain(data))),
    data.text && h('pre.whole', {}, data.text), data.cut && h('p.notice', {}, 'It is too long for a page: ', h('code', {}, 'millrace consume'), ' prints all of it.'));
  main.append(
    h('div.row', {}, h('b', {}, `partition ${r.partition}, offset ${count(r.offset)}`), h('span.dim', {}, moment(r.ms, true)), r.aborted && h('span.tag.warn', {}, 'aborted'),
      link('What follows it', 'records', { name, partition: r.partition, offset: r.offset }), copyButton('Copy its link', location.href)),
    part('Key', r.key), part('Value', r.value),
    card('Headers', table(r.headers, [['Name', ([key]) => inline(key)], ['Value', ([, data]) => inline(data)]], 'It has none.'),
      r.moreHeaders > 0 && h('p.notice', {}, `${counted(r.moreHeaders, 'more header')} are left out.`)));
}

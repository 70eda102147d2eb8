// @ts-check
import { follow } from './api.js';
import { copyButton, figure, fill, h, link } from './dom.js';
import { bytes, count, counted, duration } from './format.js';
import { searchableList } from './list.js';

/** @type {(t: any) => HTMLElement} */
const modeTag = t => h(t.mode === 'off' ? 'span.tag.warn' : 'span.tag', {}, t.topic_deleted ? 'topic deleted' : t.mode);

/** @type {(t: any) => string} */
const behind = t => t.current ? '–' : duration(t.behind_ms);

/** @param {import('./api.js').Visit} visit */
export function tables(visit) {
  searchableList(visit, 'tables', 'Tables', [
    ['Name', t => [link(t.name, 'table', { name: t.name }), ' ', modeTag(t)], 'name', 'name'],
    ['Rows', t => count(t.rows), 'number', 'rows'], ['Error rows', t => count(t.error_rows), 'number', 'errors'], ['Size', t => bytes(t.bytes), 'number', 'size'],
    ['Lag', t => count(t.lag), 'number'], ['Behind by', behind, 'number', 'behind'],
  ], () => ['No tables yet. Make one with ', h('code', {}, 'millrace topic alter NAME --config millrace.table=json')]);
}

/** @param {import('./api.js').Visit} visit */
export function table(visit) {
  const opening = (/** @type {string} */ reader, /** @type {string[]} */ lines) => h('section.card', {},
    h('div.row', {}, h('h2', {}, `In ${reader}`), copyButton(`Copy for ${reader}`, lines.join('\n'))), h('pre', {}, lines.join('\n')));
  follow(visit, 'table', t => fill(visit.main,
    h('div.row', {}, h('h1', {}, t.name), modeTag(t), !t.topic_deleted && h('span.end', {}, link('Its topic', 'topic', { name: t.topic }))),
    t.missed > 0 && h('p.notice', {}, `It lacks ${counted(t.missed, 'offset')} that were deleted before it had them.`),
    t.thinned > 0 && h('p.notice', {}, `Of ${counted(t.thinned, 'offset')} it has only what key compaction had left.`),
    h('div.columns.narrow', {}, figure('Rows', count(t.rows)), figure('Error rows', count(t.error_rows)), figure(`Size, in ${counted(t.files, 'file')}`, bytes(t.bytes)),
      figure('Lag', count(t.lag)), figure('Behind by', behind(t))),
    t.error_rows > 0 && h('p.dim', {}, 'A record that does not fit has its bytes in ', h('code', {}, '_kafka.value'), ', and the reason in ', h('code', {}, '_kafka.error'), '.'),
    opening('DuckDB', t.duckdb), opening('pyiceberg', t.pyiceberg)));
}

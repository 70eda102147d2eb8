// @ts-check
import { follow } from './api.js';
import { difference } from './difference.js';
import { card, copyButton, figure, fill, h, link, pager, table } from './dom.js';
import { count } from './format.js';
import { searchableList } from './list.js';

/** @type {Record<string, string>} */
const typeNames = { AVRO: 'Avro', PROTOBUF: 'Protobuf', JSON: 'JSON Schema' };

/** @param {import('./api.js').Visit} visit */
export function subjects(visit) {
  searchableList(visit, 'subjects', 'Schemas', [
    ['Subject', s => link(s.subject, 'subject', { name: s.subject }), 'name'],
    ['Type', s => typeNames[s.type]],
    ['Latest version', s => count(s.version), 'number'],
    ['Id', s => String(s.id), 'number'],
  ], () => ['No schemas yet. Add one with ', h('code', {}, 'millrace schema register SUBJECT FILE')]);
}

/** @param {import('./api.js').Visit} visit */
export function subject(visit) {
  let drawn = '';
  follow(visit, 'subject', s => {
    if (drawn === (drawn = JSON.stringify(s))) return;
    const { shown, against } = s, name = shown.subject;
    fill(visit.main,
      h('div.row', {}, h('h1', {}, name), s.mode !== 'READWRITE' && h('span.tag.warn', {}, s.mode)),
      h('div.columns.narrow', {}, figure('Type', typeNames[shown.type]), figure('Versions', count(s.versions.total)), figure('Compatibility', s.level.toLowerCase().replace('_', ', '))),
      card(`Version ${shown.version}, id ${shown.id}${against ? `, compared with version ${against.version}` : ''}`,
        shown.references && h('p.row', {}, h('span.dim', {}, 'Builds on'),
          shown.references.map((/** @type {any} */ r) => link(`${r.name} (version ${r.version})`, 'subject', { name: r.subject, version: r.version }))),
        changes(against?.text ?? shown.text, shown.text), h('div.row', {}, copyButton(`Copy version ${shown.version}`, shown.text))),
      card('Versions', table(s.versions.rows, [
        ['Version', v => [link(String(v.version), 'subject', { name, version: v.version }), ' ', v.deleted && h('span.tag.warn', {}, 'deleted')]],
        ['Id', v => String(v.id)],
        ['Difference', v => v.version === shown.version ? h('span.dim', {}, 'shown')
          : link(`Compare with ${shown.version}`, 'subject', { name, version: Math.max(v.version, shown.version), against: Math.min(v.version, shown.version) })],
      ], ''), pager(s.versions, 'subject', visit.query)));
  });
}

/** @param {string} before @param {string} after @returns {HTMLElement} */
function changes(before, after) {
  const text = h('pre.difference', { tabindex: 0 });
  for (const [change, line] of difference(before, after)) text.append(h({ same: 'span', removed: 'del', added: 'ins' }[change], {}, line + '\n'));
  return text;
}

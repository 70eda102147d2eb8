// @ts-check
// The forms behind --console-writes.
import { post } from './api.js';
import { dialog, field, lines } from './dialog.js';
import { go, h, table } from './dom.js';
import { count, meaning } from './format.js';

/** @type {(text: string) => number | null} */
const numberOrNull = text => text === '' ? null : Number(text);

export function createTopic() {
  dialog('Create a topic', 'Create', [
    field('Name', 'name', { required: true }), field('Partitions', 'partitions', { type: 'number', min: 1, max: 1e6, placeholder: 'default' }),
    field('Settings, one NAME=VALUE a line', 'settings', { rows: 3 }, 'textarea'),
  ], async ({ name, partitions, settings }) => {
    const pairs = lines(settings).map(line => line.split(/\s*=\s*(.*)/));
    await post('create', { name, partitions: Number(partitions), settings: pairs.map(([name, value]) => ({ name, value })) });
    go('topic', { name });
  });
}

/** @param {any} t */
export function restoreTopic(t) {
  dialog(`Restore ${t.name}`, 'Restore', [field('Under the name', 'name', { required: true, value: t.name })], async ({ name }) => {
    await post('create', { name, id: t.id });
    go('topic', { name });
  });
}

/** @param {any} t @param {any} setting @param {() => void} changed */
export function changeSetting(t, setting, changed) {
  const hint = h('span.dim', { role: 'status' });
  const input = (/** @type {any} */ { target: { form: { elements: { setting, value } } } }) => hint.textContent = meaning(setting.value, value.value);
  dialog(`Change a setting of ${t.name}`, 'Save', [
    field('Setting', 'setting', { required: true, list: 'settings', value: setting?.name, input }),
    h('datalist', { id: 'settings' }, t.names.map((/** @type {string} */ value) => h('option', { value }))),
    field('Value, or nothing for the default', 'value', { value: setting?.own && setting.value, autofocus: !!setting, input }), hint,
  ], async ({ setting, value }) => {
    await post('alter', { name: t.name, settings: [{ name: setting.trim(), value: value.trim() || null }] });
    changed();
  });
}

/** @param {string} name */
export function sendRecord(name) {
  dialog(`Send a record to ${name}`, 'Send', [
    field('Key', 'key', { placeholder: 'none' }), field('Value', 'value', { rows: 5 }, 'textarea'),
    h('label.row', {}, h('input', { type: 'checkbox', name: 'tombstone' }), 'No value: a tombstone'),
    field('Headers, one NAME=VALUE a line', 'headers', { rows: 2 }, 'textarea'), field('Partition', 'partition', { type: 'number', min: 0, max: 1e6, placeholder: 'by key' }),
  ], async ({ key, value, tombstone, headers, partition }) => {
    const form = { name, key: key || null, value: tombstone ? null : value, headers: lines(headers), partition: numberOrNull(partition) };
    go('record', { name, ...await post('send', form) });
  });
}

/** @param {string} name @param {() => void} changed */
export function resetGroup(name, changed) {
  dialog(`Reset the offsets of ${name}`, 'Preview', [
    field('To: earliest, latest, an offset, +1, -100, an age such as 7d, or a time with its zone', 'to', { required: true }),
    field('Topic', 'topic', { placeholder: 'all' }), field('Partition', 'partition', { type: 'number', min: 0, max: 1e6, placeholder: 'all' }),
  ], async ({ to, topic, partition }) => {
    /** @type {any[]} */
    const moves = await post('preview', { name, to, topic, partition: numberOrNull(partition) });
    const change = (/** @type {any} */ m) => m.to === m.from ? 'none' : m.to > m.from ? `skips ${count(m.to - m.from)}` : `reads ${count(m.from - m.to)} again`;
    dialog(`Apply this to ${name}?`, 'Apply', [
      table(moves, [['Topic', m => m.topic], ['Partition', m => String(m.partition), 'number'], ['From', m => count(m.from), 'number'], ['To', m => count(m.to), 'number'], ['Change', change, 'number']], ''),
    ], () => post('reset', { name, moves }).then(changed));
  });
}

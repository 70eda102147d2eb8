// @ts-check
import { insist, pause } from './api.js';
import { sendRecord } from './changes.js';
import { action, field } from './dialog.js';
import { fill, go, h, href, link, step } from './dom.js';
import { bytes, count, counted, duration, local, zone } from './format.js';
import { recordView } from './record.js';

const pageRows = 50;
/** A live tail keeps tailKept records and notes, takes up to tailRows at a time, and asks at most every tailPauseMs. */
const tailKept = 200, tailRows = 100, tailPauseMs = 300;
/** A search rests after so many records found or bytes read, until it is told to go on. */
const searchRows = 200, searchBytes = 2 ** 30;
const conditions = ['text', 'key', 'header', 'field', 'since', 'until'];

/**
 * @typedef {object} Reading
 * @property {URLSearchParams} query
 * @property {string} name
 * @property {HTMLElement} status
 * @property {HTMLElement} list
 * @property {(terms: Record<string, any>, stop?: AbortSignal) => Promise<any>} read Waits out troubles and the user's quota.
 * @property {(position: Record<string, any>) => string} here
 */

/** @param {import('./api.js').Visit} visit */
export function records({ main, query, signal }) {
  const name = query.get('name') ?? '', status = h('div.row', { role: 'status' }), list = h('section.card'), throttled = h('p.notice', { hidden: true });
  const scope = Object.fromEntries([...query].filter(([key]) => ['name', 'partition', ...conditions].includes(key)));
  /** @type {Reading['read']} */
  const read = async (terms, stop = signal) => {
    for (const body = new URLSearchParams(Object.entries({ ...scope, ...terms }).filter(([, value]) => value != null)); ;) {
      const page = await insist('records', {}, { method: 'POST', body, signal: AbortSignal.any([signal, stop]) });
      if (throttled.hidden = !page.waitMs) return page;
      fill(throttled, `You are over your consumer_byte_rate, so this waits for ${duration(page.waitMs)}.`);
      await pause(page.waitMs, stop);
      throttled.hidden = true;
    }
  };
  main.append(h('div.row', {}, h('h1', {}, link(name, 'topic', { name }), h('span.dim', {}, ' / records')), h('span.end', {}, action('Send a record', () => sendRecord(name)))),
    controls(query), throttled, status, list);
  const show = query.has('live') ? tail : conditions.some(key => query.has(key)) ? search : browse;
  return show({ query, name, status, list, read, here: position => href('records', { ...scope, ...position }) });
}

/** @type {(page: any) => import('./dom.js').Child} */
const held = page => page.held > 0 && h('span.dim', {}, `${counted(page.held, 'offset')} wait for an open transaction`);

/** @param {Reading} reading */
async function browse({ query, name, status, list, read, here }) {
  const floor = query.get('floor'), forward = query.has('after') || query.has('offset'), oldestFirst = query.has('offset') || query.has('oldest');
  const way = forward ? 'after' : 'before';
  fill(list, h('p.empty', {}, 'Reading…'));
  const first = await read({ [way]: query.get(way), offset: query.get('offset'), floor });
  let last = first, rows = first.rows;
  while (rows.length < pageRows && last.left > 0) {
    last = await read({ [way]: last.next, floor: first.restarted ? null : floor, rows: pageRows - rows.length });
    if (last.restarted) return dispatchEvent(new Event('hashchange'));
    rows = rows.concat(last.rows);
  }
  const ahead = last.left > 0 && last.next, behind = first.behind > 0 && first.from, [older, newer] = forward ? [behind, ahead] : [ahead, behind];
  const kept = { floor, oldest: oldestFirst ? 1 : null };
  fill(status, h('span.dim', {}, `${oldestFirst ? 'Oldest' : 'Newest'} first, of ${counted(first.offsets, 'offset')}${floor ? ' since the live tail began to skip' : ''}`), held(first),
    first.restarted && h('span.tag.warn', {}, 'the topic was made again'),
    h('span.row.end', {}, step('Oldest', older && here({ offset: 0, floor })), step('Older', older && here({ before: older, ...kept })),
      step('Newer', newer && here({ after: newer, ...kept })), step('Newest', here({}))));
  if (forward !== oldestFirst) rows.reverse();
  fill(list, rows.map((/** @type {any} */ r) => recordView(r, name, first.id)),
    rows.length === 0 && h('p.empty', {}, first.behind > 0 ? `No ${forward ? 'newer' : 'older'} records.` : 'No records yet.'));
}

/** @param {Reading} reading */
async function tail({ name, status, list, read, here }) {
  const waiting = h('p.empty', {}, 'Waiting for records…');
  list.append(waiting);
  for (let floor = null; ; await pause(tailPauseMs)) {
    const page = await read({ floor, wait: floor && 1, rows: tailRows });
    if (page.restarted) list.replaceChildren(h('p.notice', {}, 'The topic was made again, so the tail has started afresh.'));
    else if (floor && page.left > 0) {
      list.prepend(h('p.notice', {}, `Skipped ${counted(page.left, 'offset')}, to keep up. `, h('a', { href: here({ before: page.next, floor }) }, 'Show what was skipped')));
    }
    if (page.rows.length > 0) waiting.remove();
    list.prepend(...page.rows.map((/** @type {any} */ r) => recordView(r, name, page.id)));
    while (list.children.length > tailKept) list.lastChild?.remove();
    fill(status, h('span.dim', {}, `Live, newest first. It keeps the last ${tailKept}.`), held(page));
    floor = page.from;
  }
}

/** @param {Reading} reading */
async function search({ query, name, status, list, read }) {
  const forward = query.has('since');
  /** @type {any[]} */
  let found = [];
  /** @type {any} */
  let page, total = 0, beyond = false, stop = new AbortController(), failure;
  const draw = (/** @type {string} */ state, /** @type {import('./dom.js').Child} */ button) => {
    fill(status, h('progress', { max: page?.offsets || 1, value: page ? page.offsets - page.left || +!page.left : 0, 'aria-label': 'Progress' }),
      h('span', {}, `${state} Found ${count(found.length)}`, page && ` in ${count(page.offsets - page.left)} of ${counted(page.offsets, 'offset')}, ${bytes(total)} read.`), page && held(page), button);
    fill(list, found.map(r => recordView(r, name, page.id)), found.length === 0 && h('p.empty', {}, page?.left === 0 ? 'No record matches.' : 'Nothing so far.'));
  };
  for (; ;) {
    const until = { rows: found.length + searchRows, bytes: total + searchBytes };
    try {
      do {
        draw('Searching…', h('button', { click: () => stop.abort() }, 'Cancel'));
        page = await read({ [forward ? 'after' : 'before']: page?.next, beyond: beyond ? 1 : null }, stop.signal);
        found = (page.restarted ? [] : found).concat(page.rows).sort((a, b) => forward ? a.ms - b.ms : b.ms - a.ms);
        total += page.bytes;
      } while (page.left > 0 && !page.passed && found.length < until.rows && total < until.bytes);
    } catch (error) {
      failure = error;
    }
    if (failure && !stop.signal.aborted) throw failure;
    if (page?.left === 0) return draw('Done.', null);
    const why = failure ? 'Cancelled.' : page.passed ? 'Reached the end of the range; records stamped out of order may lie further on.' : 'Paused.';
    await new Promise(click => draw(why, h('button', { click }, 'Search on')));
    [beyond, stop, failure] = [beyond || page?.passed, new AbortController(), null];
  }
}

/** @param {URLSearchParams} query @returns {HTMLElement} */
function controls(query) {
  const name = query.get('name'), live = query.has('live');
  const input = (/** @type {string} */ label, /** @type {string} */ key, /** @type {Record<string, any>} */ more = {}) => field(label, key, { value: query.get(key), ...more });
  const time = (/** @type {string} */ label, /** @type {string} */ key) => {
    const ms = Number(query.get(key) ?? NaN);
    return input(`${label}, ${zone(ms < 1e14 ? ms : Date.now())}`, key, { type: 'datetime-local', step: 1, value: ms >= 0 && ms < 1e14 && local(ms).slice(0, 19) });
  };
  const submit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    /** @type {Record<string, any>} */
    const terms = Object.fromEntries([...new FormData(form)].filter(([, value]) => value !== ''));
    if (terms.since) terms.since = new Date(terms.since).getTime();
    if (terms.until) terms.until = new Date(terms.until).getTime() + 999;
    if (event.submitter === toggle) go('records', { name, partition: terms.partition, live: live ? null : 1 });
    else go('records', { name, ...terms, offset: conditions.some(key => key in terms) ? null : terms.offset });
  };
  const toggle = h('button.end', { 'aria-pressed': String(live) }, 'Live tail');
  const form = h('form.card', { submit },
    h('div.fields', {}, input('Text', 'text', { type: 'search', placeholder: 'anywhere (press /)' }), input('Key', 'key'), input('Header', 'header', { placeholder: 'NAME=VALUE' }),
      input('Field', 'field', { placeholder: 'customer.id=42', pattern: '[^=]+=.*' }), time('From', 'since'), time('To', 'until'),
      input('Partition', 'partition', { type: 'number', min: 0, placeholder: 'all' }), input('Or browse from offset', 'offset', { type: 'number', min: 0 })),
    h('div.row', {}, h('button.primary', {}, 'Show'), toggle));
  return form;
}

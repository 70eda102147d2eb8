// @ts-check
import { fill, h, prose } from './dom.js';
import { moment } from './format.js';

/**
 * What a page is given. Its signal ends when the user leaves it.
 * @typedef {{main: HTMLElement, query: URLSearchParams, signal: AbortSignal}} Visit
 */

/** An agent that takes longer than patienceMs is taken to be frozen. What reads or writes the bucket has slowPatienceMs. */
const refreshMs = 2000, patienceMs = 7000, slowPatienceMs = 30_000;

/** Who is logged in, and what this console is like. */
export const session = { user: '', canLogOut: false, writes: false, onDisk: false, restricted: false };

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message.replace(/^(?!etcd)[a-z](?=[a-z]*,? )/, first => first.toUpperCase()).replace(/\.?$/, '.')); // a setting's name stays as it is
    this.status = status;
  }
}

/**
 * @param {string} path
 * @param {URLSearchParams | Record<string, any>} [query]
 * @param {RequestInit} [options]
 * @returns {Promise<any>}
 */
export async function ask(path, query = {}, options = {}) {
  const timeout = AbortSignal.timeout(options.method || path === 'record' ? slowPatienceMs : patienceMs);
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { ...options, signal: AbortSignal.any([timeout, options.signal ?? timeout]) });
  if (response.ok) return response.json();
  throw new Refusal(response.status, (await response.json().catch(() => ({}))).error ?? `the answer was HTTP ${response.status}`);
}

/** @type {(path: string, form: object) => Promise<any>} */
export const post = (path, form) => ask(path, {}, { method: 'POST', headers: { 'Content-Type': 'application/json' }, body: JSON.stringify(form) });

/** @type {(error: any) => string} */
export function explain(error) {
  if (error instanceof Refusal) return error.message;
  return error.name === 'TimeoutError' ? 'The agent does not answer: it is frozen, or overloaded.' : `The agent cannot be reached (${error.message}). Is it running?`;
}

/** What is wrong, by who found it, and since when. @type {Map<string, {text: string, ms: number}>} */
const troubles = new Map();

/** Notes a source's trouble, or without one that it is over. @param {string} source @param {any} [trouble] An error or a text. */
export function report(source, trouble) {
  if (trouble?.name === 'AbortError') return;
  if (trouble?.status === 401) dispatchEvent(new Event('loggedout'));
  if (!trouble || trouble.status === 401) troubles.delete(source);
  else troubles.set(source, { text: typeof trouble === 'string' ? trouble : explain(trouble), ms: troubles.get(source)?.ms ?? Date.now() });
  const banner = /** @type {HTMLElement} */ (document.getElementById('trouble')), all = [...troubles.values()];
  banner.hidden = all.length === 0;
  fill(banner, all.length > 0 && [
    h('b', {}, `This page may be stale since ${moment(Math.min(...all.map(t => t.ms)))}. It tries again by itself.`),
    ...[...new Set(all.map(t => t.text))].map(text => h('p', {}, prose(text))),
  ]);
}

/** Forgets the troubles of the page that is being left. */
export function forgetTroubles() {
  for (const source of troubles.keys()) if (source !== 'whoami' && source !== 'outages') report(source);
}

/** Waits until the time is up and the page is in view, or it comes back into view, or the signal ends. @type {(ms: number, signal?: AbortSignal) => Promise<void>} */
export function pause(ms, signal) {
  return new Promise(resolve => {
    const over = new AbortController(), end = () => document.hidden && !signal?.aborted || (over.abort(), resolve());
    document.addEventListener('visibilitychange', end, { signal: over.signal });
    signal?.addEventListener('abort', end, { signal: over.signal });
    setTimeout(end, ms);
  });
}

/**
 * Asks until there is an answer, and says meanwhile why there is none. It throws only once the signal has ended.
 * @param {string} path @param {URLSearchParams | Record<string, any>} query @param {RequestInit & {signal: AbortSignal}} options
 * @returns {Promise<any>}
 */
export async function insist(path, query, options) {
  for (; ; await pause(refreshMs, options.signal)) {
    try {
      const answer = await ask(path, query, options);
      report(path);
      return answer;
    } catch (error) {
      report(path, error);
      options.signal.throwIfAborted();
    }
  }
}

/**
 * Draws an answer now, and again every few seconds while the page is open and in view.
 * @param {{query: URLSearchParams, signal: AbortSignal}} visit
 * @param {string} path
 * @param {(answer: any) => void} draw
 * @returns {() => Promise<void>} Asks again at once.
 */
export function follow({ query, signal }, path, draw) {
  let latest = 0;
  const refresh = async () => {
    const mine = ++latest;
    try {
      const answer = await ask(path, query, { signal });
      if (mine === latest) draw(answer);
      report(path);
    } catch (error) {
      report(path, error);
    }
  };
  (async () => {
    for (; !signal.aborted; await pause(refreshMs)) await refresh();
  })();
  return refresh;
}

// @ts-check

/**
 * What a page is given. Its signal ends when the user leaves it.
 * @typedef {{main: HTMLElement, query: URLSearchParams, signal: AbortSignal}} Visit
 */

const refreshMs = 2000;

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message.charAt(0).toUpperCase() + message.slice(1) + '.');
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
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, options);
  const body = await response.json().catch(() => ({}));
  if (!response.ok) throw new Refusal(response.status, body.error ?? response.statusText);
  return body;
}

/** Shows what went wrong, or with no argument that all is well again. @param {any} [error] */
export function report(error) {
  if (error?.name === 'AbortError') return;
  if (error?.status === 401) dispatchEvent(new Event('loggedout'));
  const trouble = /** @type {HTMLElement} */ (document.getElementById('trouble'));
  trouble.hidden = !error || error.status === 401;
  trouble.textContent = error instanceof Refusal ? error.message : `No answer that this page can show (${error?.message}). Is the agent running?`;
}

/** @type {(ms: number) => Promise<void>} */
export const pause = ms => new Promise(resolve => setTimeout(resolve, ms));

/**
 * Draws an answer now, and again every few seconds while the page is open and in view.
 * @param {Visit} visit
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
      report();
    } catch (error) {
      report(error);
    }
  };
  (async () => {
    for (await refresh(); await pause(refreshMs), !signal.aborted;) {
      if (!document.hidden) await refresh();
    }
  })();
  return refresh;
}

// @ts-check
import { ask, explain, follow, forgetTroubles, post, report, session } from './api.js';
import { cost } from './cost.js';
import { fill, h } from './dom.js';
import { group, groups, transactions } from './groups.js';
import { overview } from './overview.js';
import { record } from './record.js';
import { records } from './records.js';
import { subject, subjects } from './subjects.js';
import { table, tables } from './tables.js';
import { deleted, topic, topics } from './topics.js';

/** @type {Map<string, (visit: import('./api.js').Visit) => any>} */
const pages = new Map(Object.entries({ overview, topics, deleted, topic, records, record, groups, group, transactions, subjects, subject, tables, table, cost }));
const main = /** @type {HTMLElement} */ (document.querySelector('main'));
const user = /** @type {HTMLElement} */ (document.getElementById('user'));
/** Tells this browser's other tabs of a login or a log-out. */
const tabs = new BroadcastChannel('session');
/** The first ends with the page, and the second with the login. */
let leaving = new AbortController(), ending = new AbortController();

function leave() {
  leaving.abort();
  leaving = new AbortController();
  main.replaceChildren();
  document.querySelector('dialog')?.remove();
  forgetTroubles();
}

async function open() {
  leave();
  const [path, search] = location.hash.slice(2).split('?');
  const name = pages.has(path) ? path : 'overview';
  const query = new URLSearchParams(search), { signal } = leaving;
  for (const a of document.querySelectorAll('nav a')) {
    if (a.getAttribute('data-pages')?.split(' ').includes(name)) a.setAttribute('aria-current', 'page');
    else a.removeAttribute('aria-current');
  }
  document.title = `${query.get('name') ?? name[0].toUpperCase() + name.slice(1)} · Millrace`;
  try {
    await pages.get(name)?.({ main, query, signal });
  } catch (error) {
    if (!signal.aborted) throw error;
  }
}

function end() {
  ending.abort();
  ending = new AbortController();
  session.user = '';
  leave();
  fill(user);
  for (const source of ['whoami', 'outages']) report(source);
}

function start() {
  end();
  follow({ query: new URLSearchParams(), signal: ending.signal }, 'whoami', ({ outages, ...me }) => {
    const another = me.user !== session.user;
    Object.assign(session, me);
    fill(user, me.user !== 'ANONYMOUS' && me.user, me.canLogOut && h('button', { click: logOut }, 'Log out'));
    report('outages', outages?.map((/** @type {any} */ p) => `${p.title}. ${p.remedy}`).join(' '));
    if (another) open();
  });
}

async function logOut() {
  const failure = await post('logout', {}).then(() => '', explain);
  tabs.postMessage('');
  logIn(failure);
}

/** @param {string} [news] */
async function logIn(news) {
  end();
  const { signal } = ending, ways = await ask('login').catch(() => ({ password: true }));
  if (signal.aborted) return;
  const name = h('input', { name: 'user', autocomplete: 'username', required: !ways.token });
  const password = h('input', { name: 'password', type: 'password', autocomplete: 'current-password', required: !ways.token });
  const token = h('input', { name: 'token', type: 'password', autocomplete: 'off', required: !ways.password });
  const verdict = h('p.notice', { role: 'alert', hidden: !news }, news);
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    post('login', { user: name.value, password: password.value, token: token.value }).then(() => {
      tabs.postMessage('');
      start();
    }, error => {
      verdict.hidden = false;
      verdict.textContent = explain(error);
      (token.value ? token : password).select();
    });
  };
  main.append(h('form.card.login', { submit, method: 'post' }, h('h1', {}, 'Log in'), verdict,
    ways.password && h('label', {}, 'User', name), ways.password && h('label', {}, 'Password', password),
    ways.token && h('label', {}, ways.password ? 'Or a token' : 'Token', token), h('button.primary', {}, 'Log in')));
  (ways.password ? name : token).focus();
}

tabs.onmessage = start;
addEventListener('loggedout', () => logIn());
addEventListener('hashchange', () => {
  if (!session.user) return;
  open();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener('keydown', event => {
  const search = /** @type {HTMLElement | null} */ (main.querySelector('input[type=search]'));
  if (event.key === '/' && search && !document.activeElement?.matches('input, textarea')) {
    event.preventDefault();
    search.focus();
  }
});
start();

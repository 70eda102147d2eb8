// @ts-check
import { ask, report } from './api.js';
import { cost } from './cost.js';
import { fill, h } from './dom.js';
import { group, groups, transactions } from './groups.js';
import { overview } from './overview.js';
import { records } from './records.js';
import { subject, subjects } from './subjects.js';
import { topic, topics } from './topics.js';

/** @type {Map<string, (visit: import('./api.js').Visit) => void>} */
const pages = new Map(Object.entries({ overview, topics, topic, records, groups, group, transactions, subjects, subject, cost }));
const main = /** @type {HTMLElement} */ (document.querySelector('main'));
const user = /** @type {HTMLElement} */ (document.getElementById('user'));
let leaving = new AbortController();

function leave() {
  leaving.abort();
  leaving = new AbortController();
  main.replaceChildren();
  report();
}

function open() {
  leave();
  const [path, search] = location.hash.slice(2).split('?');
  const name = pages.has(path) ? path : 'overview';
  const query = new URLSearchParams(search);
  for (const a of document.querySelectorAll('nav a')) {
    if (a.getAttribute('data-pages')?.split(' ').includes(name)) a.setAttribute('aria-current', 'page');
    else a.removeAttribute('aria-current');
  }
  document.title = `${query.get('name') ?? name[0].toUpperCase() + name.slice(1)} · Millrace`;
  pages.get(name)?.({ main, query, signal: leaving.signal });
}

async function start() {
  try {
    const me = await ask('whoami');
    const logOut = () => ask('logout', {}, { method: 'POST' }).then(logIn, report);
    fill(user, me.user !== 'ANONYMOUS' && me.user, me.canLogOut && h('button', { click: logOut }, 'Log out'));
    open();
  } catch (error) {
    report(error);
  }
}

async function logIn() {
  const ways = await ask('login').catch(() => ({ password: true }));
  leave();
  fill(user);
  const name = h('input', { name: 'user', autocomplete: 'username', required: !ways.token });
  const password = h('input', { name: 'password', type: 'password', autocomplete: 'current-password', required: !ways.token });
  const token = h('input', { name: 'token', type: 'password', autocomplete: 'off', required: !ways.password });
  const verdict = h('p.notice', { role: 'alert', hidden: true });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const body = JSON.stringify({ user: name.value, password: password.value, token: token.value });
    ask('login', {}, { method: 'POST', headers: { 'Content-Type': 'application/json' }, body }).then(start, error => {
      verdict.hidden = false;
      verdict.textContent = error.message;
      (token.value ? token : password).select();
    });
  };
  main.append(h('form.card.login', { submit, method: 'post' }, h('h1', {}, 'Log in'), verdict,
    ways.password && h('label', {}, 'User', name), ways.password && h('label', {}, 'Password', password),
    ways.token && h('label', {}, ways.password ? 'Or a token' : 'Token', token), h('button.primary', {}, 'Log in')));
  (ways.password ? name : token).focus();
}

addEventListener('loggedout', logIn);
addEventListener('hashchange', () => {
  open();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener('keydown', event => {
  const search = /** @type {HTMLElement | null} */ (main.querySelector('input[type=search]'));
  if (event.key === '/' && search && document.activeElement !== search) {
    event.preventDefault();
    search.focus();
  }
});
start();

// @ts-check
import { explain, session } from './api.js';
import { fill, h, prose } from './dom.js';

/** A button that is there only if the console may change things. @type {(text: string, click: () => void) => import('./dom.js').Child} */
export const action = (text, click) => session.writes && h('button', { type: 'button', click }, text);

/** @type {(label: string, name: string, attributes?: Record<string, any>, tag?: string) => HTMLElement} */
export const field = (label, name, attributes = {}, tag = 'input') => h('label', {}, label, h(tag, { name, autocomplete: 'off', spellcheck: 'false', ...attributes }));

/** @type {(text: string) => string[]} */
export const lines = text => text.split('\n').map(line => line.trim()).filter(Boolean);

/**
 * Asks for a change. The form closes once that is made, and otherwise says why not and keeps what was typed.
 * @param {string} title
 * @param {string} verb
 * @param {import('./dom.js').Child[]} fields
 * @param {(values: Record<string, string>) => Promise<any>} change
 */
export function dialog(title, verb, fields, change) {
  const verdict = h('p.notice', { role: 'alert', hidden: true });
  let busy = false;
  const submit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (busy) return;
    busy = verdict.hidden = true;
    try {
      await change(/** @type {any} */ (Object.fromEntries(new FormData(form))));
      box.close();
    } catch (error) {
      verdict.hidden = false;
      fill(verdict, prose(explain(error)), !(/** @type {any} */ (error).status) && ' The change may have been made: look before you try again.');
    }
    busy = false;
  };
  const form = h('form.stack', { submit }, h('h2', {}, title), fields, verdict,
    h('div.row', {}, h('button.primary', {}, verb), h('button', { type: 'button', click: () => box.close() }, 'Cancel')));
  const box = h('dialog', { 'aria-label': title, close: () => box.remove() }, form);
  document.body.append(box);
  box.showModal();
}

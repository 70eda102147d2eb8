// @ts-check
import { session } from './api.js';
import { h } from './dom.js';

/** A directory sends no bill. @type {() => string} */
export const billTitle = () => session.onDisk ? 'What the same load would cost on S3, a month' : 'A month on S3, at this rate';

/** @type {(n: number) => string} */
export const dollars = n => n.toLocaleString('en', { style: 'currency', currency: 'USD' });

/** They start as those of S3 Standard, and of traffic between zones, in us-east-1. */
const prices = {
  puts: { name: 'PUT and LIST', per: '1,000', units: 1000, price: 0.005 },
  gets: { name: 'GET', per: '1,000', units: 1000, price: 0.0004 },
  stored_bytes: { name: 'Storage', per: 'GiB', units: 2 ** 30, price: 0.023 },
  etcd_bytes: { name: 'etcd’s traffic', per: 'GiB', units: 2 ** 30, price: 0.02 },
};

/**
 * A price that the user can type over. The browser remembers it.
 * @param {keyof typeof prices} item
 * @param {() => void} changed
 * @returns {{item: string, name: string, field: HTMLElement, of: (amount: number) => number}}
 */
export function price(item, changed) {
  const { name, per, units, price } = prices[item], key = `price of ${name}`;
  const input = h('input', { type: 'number', min: 0, step: 'any', value: localStorage.getItem(key) ?? price, 'aria-label': `${key}, in dollars per ${per}` });
  input.addEventListener('input', () => {
    localStorage.setItem(key, input.value);
    changed();
  });
  return { item, name, field: h('label', {}, input, `per ${per}`), of: amount => amount / units * Math.max(Number(input.value), 0) };
}

// @ts-check
// How numbers and times are written.

/** @type {(n: number) => string} */
export const count = n => n.toLocaleString('en', { maximumFractionDigits: n < 10 ? 1 : 0 });

/** @type {(n: number, noun: string) => string} */
export const counted = (n, noun) => `${count(n)} ${noun}${count(n) === '1' ? '' : 's'}`;

/** @type {(n: number) => string} */
export function bytes(n) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  const power = Math.min(Math.max(Math.floor(Math.log2(n) / 10), 0), units.length - 1);
  return `${count(n / 1024 ** power)} ${units[power]}`;
}

/** @type {(ms: number) => string} */
export function duration(ms) {
  if (ms < 1000) return `${count(ms)} ms`;
  if (ms < 120_000) return `${count(ms / 1000)} s`;
  if (ms < 3_600_000) return `${count(ms / 60_000)} min`;
  return ms < 86_400_000 ? counted(ms / 3_600_000, 'hour') : counted(ms / 86_400_000, 'day');
}

/** The browser's zone at a moment. @type {(ms: number) => string} */
export function zone(ms) {
  const east = -new Date(ms).getTimezoneOffset(), two = (/** @type {number} */ n) => String(Math.floor(n)).padStart(2, '0');
  return east ? `UTC${east < 0 ? '-' : '+'}${two(Math.abs(east) / 60)}:${two(Math.abs(east) % 60)}` : 'UTC';
}

/** A time in the browser's zone, as a datetime-local field has it. @type {(ms: number) => string} */
export const local = ms => new Date(ms - new Date(ms).getTimezoneOffset() * 60_000).toISOString().slice(0, -1);

/** @type {(ms: number, exact?: boolean) => string} */
export const moment = (ms, exact) => ms >= 0 && ms < 1e14 ? `${local(ms).replace('T', ' ').slice(0, exact ? 23 : 19)} ${zone(ms)}` : 'no time';

/** What a setting's raw number means, or nothing if that is plain. @type {(name: string, value: string) => string} */
export function meaning(name, value) {
  const n = Number(value), isTime = name.endsWith('.ms');
  if (!value || isNaN(n) || !isTime && !name.endsWith('.bytes')) return '';
  if (n === -1 || n > 9e18) return 'no limit';
  return n < 1000 ? '' : isTime ? duration(n) : bytes(n);
}

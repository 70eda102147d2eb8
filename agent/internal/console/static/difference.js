// @ts-check

/** The table of common lines has at most this many cells. Past that, all between the first and the last change is shown as replaced. */
const maxCells = 4_000_000;

/** @typedef {[change: 'same' | 'removed' | 'added', text: string]} Line */

/**
 * Lines up two texts by their longest common run of lines. A comma that only joins a new last line is no change.
 * @param {string} before
 * @param {string} after
 * @returns {Line[]}
 */
export function difference(before, after) {
  const old = before.trimEnd().split('\n'), now = after.trimEnd().split('\n');
  const [a, b] = [old, now].map(lines => lines.map(line => line.replace(/,$/, '')));
  let head = 0, tail = 0;
  while (head < Math.min(a.length, b.length) && a[head] === b[head]) head++;
  while (head + tail < Math.min(a.length, b.length) && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  const rows = a.length - head - tail, columns = b.length - head - tail, width = columns + 1;
  const common = new Uint16Array(rows * columns <= maxCells ? (rows + 1) * width : 0);
  for (let i = rows - 1; i >= 0 && common.length; i--) {
    for (let j = columns - 1; j >= 0; j--) {
      const cell = i * width + j;
      common[cell] = a[head + i] === b[head + j] ? common[cell + width + 1] + 1 : Math.max(common[cell + width], common[cell + 1]);
    }
  }
  /** @type {(texts: string[]) => Line[]} */
  const same = texts => texts.map(text => ['same', text]);
  const lines = same(now.slice(0, head));
  for (let i = 0, j = 0; i < rows || j < columns;) {
    const cell = i * width + j;
    if (i < rows && j < columns && a[head + i] === b[head + j]) lines.push(['same', now[head + j++]]), i++;
    else if (j === columns || i < rows && !(common[cell + width] < common[cell + 1])) lines.push(['removed', old[head + i++]]);
    else lines.push(['added', now[head + j++]]);
  }
  return lines.concat(same(now.slice(now.length - tail)));
}

// @ts-check
import { card, h } from './dom.js';

const width = 360, height = 140, left = 56, top = 8, bottom = 18;
const minSpanMs = 60_000;

/**
 * Draws two series of the last minutes.
 * @param {string} title
 * @param {Record<string, number>[]} points
 * @param {[label: string, field: string][]} series
 * @param {(value: number) => string} format
 * @param {{base: number, least: number, gaps?: boolean}} scale The axis ends at a round number in that base. With gaps, zero means "none".
 * @returns {HTMLElement}
 */
export function chart(title, points, series, format, { base, least, gaps }) {
  const last = points.at(-1);
  const highest = Math.max(least, ...points.flatMap(p => series.map(([, field]) => p[field])));
  const unit = base ** Math.floor(Math.log(highest) / Math.log(base) + 1e-9);
  const ceiling = unit * ([1, 2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600].find(n => n * unit >= highest) ?? base);
  const minutes = Math.ceil(Math.max(minSpanMs, last ? last.ms - points[0].ms : 0) / 60_000);
  const x = (/** @type {number} */ ms) => (width - 2 - (width - 2 - left) * ((last?.ms ?? 0) - ms) / (minutes * 60_000)).toFixed(1);
  const y = (/** @type {number} */ value) => (height - bottom - (height - bottom - top) * value / ceiling).toFixed(1);

  const axes = [0, ceiling / 2, ceiling].flatMap(value => [
    h('line', { x1: left, x2: width, y1: y(value), y2: y(value) }),
    h('text', { x: left - 6, y: y(value), dy: 3, 'text-anchor': 'end' }, value ? format(value) : '0'),
  ]);
  const colours = ['first', 'second'];
  const lines = series.flatMap(([, field], s) => {
    const d = points.map((p, i) => {
      if (gaps && !p[field]) return '';
      return `${i === 0 || gaps && !points[i - 1][field] ? 'M' : 'L'}${x(p.ms)} ${y(p[field])}h0`;
    }).join('');
    return [d && !gaps && h(`path.area.${colours[s]}`, { d: `${d}V${y(0)}H${x(points[0].ms)}Z` }), d && h(`path.${colours[s]}`, { d })];
  });
  const now = (/** @type {string} */ field) => last && (last[field] || !gaps) ? format(last[field]) : '–';
  return card(title,
    h('div.row', {}, series.map(([label, field], s) => h(`span.key.${colours[s]}`, {}, h('span', {}, `${label} `, h('b', {}, now(field)))))),
    h('svg.chart', { viewBox: `0 0 ${width} ${height}`, role: 'img', 'aria-label': `${title} over the last ${minutes} min` }, axes, lines,
      h('text', { x: left, y: height - 3 }, `${minutes} min ago`), h('text', { x: width, y: height - 3, 'text-anchor': 'end' }, 'now')));
}

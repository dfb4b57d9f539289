// Lag and throughput over the last hour.

import { byId, h, render, svg } from "./dom.js";
import { clock, compact } from "./format.js";
import { keyOf } from "./widgets.js";

const HEIGHT = 170, TOP = 10, BOTTOM = HEIGHT - 24, LEFT = 42, RIGHT = 8;
const COLOURS = 8;
/** A longer silence means that nothing was measured, so no line is drawn across it. */
const GAP_MS = 45_000;

/** @typedef {{key: string, name: string, style: string, points: Series["points"]}} Line */

/** The least of 1, 2 or 5 times a power of ten that reaches n. @param {number} n */
function roundUp(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * ([1, 2, 5].find((m) => m * power >= n) ?? 10);
}

/** @param {string} id @param {string} label @param {Line[]} lines @param {1 | 2} column @param {number} now */
function chart(id, label, lines, column, now) {
  const points = lines.flatMap((line) => line.points);
  if (!points.length) return render(id, h("p", "muted", "Nothing has been measured yet."));
  const width = Math.max(200, byId(id).clientWidth), right = width - RIGHT;
  const from = points.reduce((least, p) => Math.min(least, p[0]), now - 60_000);
  const to = points.reduce((most, p) => Math.max(most, p[0]), now);
  // The floor keeps the few seconds of an idle source from looking like a backlog.
  const peak = points.reduce((most, p) => Math.max(most, p[column] ?? 0), 4);
  const step = roundUp(peak / 4), steps = Math.ceil(peak / step);
  const x = (/** @type {number} */ ms) => +(LEFT + ((ms - from) / (to - from)) * (right - LEFT)).toFixed(1);
  const y = (/** @type {number} */ n) => +(BOTTOM - (Math.max(0, n) / (step * steps)) * (BOTTOM - TOP)).toFixed(1);

  const axes = [];
  for (let i = 0; i <= steps; i++) {
    const at = y(i * step);
    axes.push(svg("line", { x1: LEFT, x2: right, y1: at, y2: at }),
      svg("text", { x: LEFT - 8, y: at + 4, "text-anchor": "end" }, compact(i * step)));
  }
  const least = ((to - from) * 80) / (right - LEFT);
  const tick = [15, 30, 60, 120, 300, 600, 900, 1800].map((s) => s * 1000).find((ms) => ms >= least) ?? least;
  for (let ms = Math.ceil(from / tick) * tick; ms <= to; ms += tick) {
    if (x(ms) > width - 26) continue;
    axes.push(svg("line", { x1: x(ms), x2: x(ms), y1: BOTTOM, y2: BOTTOM + 5 }),
      svg("text", { x: x(ms), y: HEIGHT - 5, "text-anchor": "middle" }, clock(ms).slice(0, tick < 60_000 ? 8 : 5)));
  }

  const paths = lines.filter((line) => line.points.length).map((line) => {
    let last = -Infinity;
    const d = line.points.map((p) => {
      const value = p[column], isJoined = p[0] - last <= GAP_MS;
      last = value === null ? -Infinity : p[0];
      // "h0" gives a lone point a dot.
      return value === null ? "" : isJoined ? `L${x(p[0])} ${y(value)}` : `M${x(p[0])} ${y(value)}h0`;
    }).join("");
    return svg("path", { class: `line ${line.style}`, d }, svg("title", {}, line.name));
  });
  render(id, svg("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": label },
    svg("g", {}, ...axes), ...paths));
}

/** @param {Overview} overview @param {Answer<{series: Series[]}>} history @param {Group | undefined} selected */
export function drawCharts({ groups, now_ms }, history, selected) {
  const lines = groups.map((g, index) => ({
    key: keyOf(g),
    name: groups.some((other) => other !== g && other.group === g.group) ? `${g.group} (${g.stream})` : g.group,
    style: `colour-${index % COLOURS}${g === selected ? " selected" : ""}`,
    points: history.value?.series.find((series) => keyOf(series) === keyOf(g))?.points ?? [],
  }));
  chart("lag-chart", "Lag of each group in seconds, over time", lines, 1, now_ms);
  chart("rate-chart", "Changes per second of each group, over time", lines, 2, now_ms);
  render("legend", ...lines.map((line) => h("a", { href: `#${line.key}`, class: line.style }, line.name)),
    history.fault && h("span", "alert", `The charts are out of date: ${history.fault.message}`));
}

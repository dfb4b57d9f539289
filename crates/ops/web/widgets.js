// Pieces that several parts of the page share.

import { h, svg } from "./dom.js";
import { count, rate } from "./format.js";

/** @type {Record<string, Tone>} */
const TONES = {
  running: "good", following: "good", starting: "busy", loading: "busy", altering: "busy",
  lagging: "warn", parked: "warn", retrying: "warn", unknown: "warn", failed: "bad", down: "bad",
  uncovered: "bad", differs: "bad", discarded: "warn",
};

/** Each tone has an outline and a mark of its own, for readers who cannot tell the colours apart. */
const CIRCLE = "M8 0a8 8 0 0 0 0 16A8 8 0 0 0 8 0";
const SHAPES = {
  good: [CIRCLE, "M4.7 8.3l2.3 2.3 4.3-4.8"],
  busy: ["M8 0l8 8-8 8-8-8z", "M7 5.5 9.5 8 7 10.5"],
  warn: ["M8 0l8 15H0z", "M8 6v3.2m0 3v.1"],
  bad: ["M5 0h6l5 5v6l-5 5H5l-5-5V5z", "M5.3 5.3l5.4 5.4m0-5.4-5.4 5.4"],
  idle: ["M1 1h14v14H1z", "M6 5v6m4-6v6"],
};

/** @param {string} state */
export const toneOf = (state) => TONES[state] ?? "idle";

/** A group that runs is not well if it is behind, has an error, was not asked or is in doubt. @param {Group} g */
export function condition(g) {
  if (g.state !== "running") return g.state;
  return g.unreached || g.error ? "unknown" : g.doubt ?? (g.is_lagging ? "lagging" : "running");
}

/** @param {Group} g */
export const loadRate = (g) => g.loads.reduce((sum, load) => sum + load.rows_per_second, 0);

/** A load's rows are no changes, so they have a rate of their own. @param {Group} g */
export const throughput = (g) => (g.loads.length ? `${count(loadRate(g))} rows/s` : rate(g.changes_per_second));

/** A list that is cut is narrowed by this. @param {string} filter @param {(string | null)[]} texts */
export const matches = (filter, ...texts) =>
  filter.toLowerCase().split(/\s+/).every((word) => texts.join(" ").toLowerCase().includes(word));

/** Also the URL's hash. A capture with several trails has one name for them all. @param {Group | Series} g */
export const keyOf = (g) => new URLSearchParams({ group: g.group, stream: g.stream }).toString();

/** @param {Group} g */
export const roleOf = (g) => (g.input_stream ? "pump" : g.kind === "unknown" ? "group" : g.kind);

/** @param {Tone} tone */
export const icon = (tone) => svg("svg", { class: `icon ${tone}`, viewBox: "0 0 16 16", "aria-hidden": "true" },
  ...SHAPES[tone].map((d) => svg("path", { d })));

/** @param {string} word @param {Tone} tone */
export const badge = (word, tone = toneOf(word)) => h("span", `badge ${tone}`, icon(tone), word);

/** @param {Tone} tone @param {Child} title @param {Partial<Fault>} fault */
export const notice = (tone, title, { code, message, remedy }) => h("div", `notice ${tone}`, icon(tone),
  h("div", "", h("strong", "", title), code && h("code", "", code), h("p", "message", message),
    remedy && h("p", "message remedy", h("b", "", "Remedy: "), remedy)));

/** @param {number} n @param {boolean} isBad whether anything but 0 deserves a look */
export const numberCell = (n, isBad = false) => h("td", `number ${!n ? "muted" : isBad ? "alert" : ""}`, count(n));

/** @param {string} source @param {string | null} target */
export const mapping = (source, target) =>
  h("span", "", source, target && target !== source && h("span", "muted", ` → ${target}`));

/** @param {string} label @param {string[]} heads with # before a column of numbers @param {Child[]} rows */
export const grid = (label, heads, rows) =>
  h("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": label }, h("table", "",
    h("thead", "", h("tr", "", ...heads.map((t) => h("th", t[0] === "#" ? "number" : "", t.replace("#", ""))))),
    h("tbody", "", ...rows)));

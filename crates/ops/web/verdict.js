// The line at the top, and the problems behind it.

import { h } from "./dom.js";
import { count, duration, plural } from "./format.js";
import { condition, keyOf, notice, toneOf } from "./widgets.js";

/** Worst first: a condition, and what is said of one group and of several. */
const PHRASES = [
  ["failed", "has failed", "have failed"], ["down", "is down", "are down"],
  ["uncovered", "does not cover every table", "do not cover every table"],
  ["unknown", "is in an unknown state", "are in an unknown state"], ["retrying", "is retrying", "are retrying"],
  ["parked", "has parked tables", "have parked tables"], ["lagging", "is lagging", "are lagging"],
  ["stopped", "is stopped", "are stopped"], ["new", "has never run", "have never run"],
  ["standby", "is on standby", "are on standby"], ["loading", "is loading", "are loading"],
  ["altering", "is altering a table", "are altering tables"], ["starting", "is starting", "are starting"],
];

/** @param {Group[]} groups */
const names = (groups) => new Set(groups.map((g) => g.group)).size;

/** Names stay out of the text, so that only a healthy one can say "flowing". @param {Group[]} groups */
export function verdict(groups) {
  const unwell = groups.filter((g) => condition(g) !== "running");
  const found = PHRASES.flatMap(([state, one, many]) => {
    const n = names(unwell.filter((g) => condition(g) === state));
    return n ? [{ text: `${plural(n, "group")} ${n === 1 ? one : many}`, tone: toneOf(state) }] : [];
  });
  if (found.length) return { text: found.slice(0, 2).map((f) => f.text).join(", "), tone: found[0].tone };
  if (groups.length && !unwell.length) return { text: "All data is flowing", tone: toneOf("running") };
  return { text: groups.length ? "Not every group is running" : "There are no groups yet", tone: toneOf("new") };
}

/** @param {Group[]} groups */
export function summary(groups) {
  if (!groups.length) return "";
  const sinks = groups.filter((g) => g.kind === "sink");
  const lags = groups.flatMap((g) => g.lag_seconds ?? []);
  // Adding captures to sinks would count each change twice.
  const speed = (sinks.length ? sinks : groups).reduce((sum, g) => sum + (g.changes_per_second ?? 0), 0);
  const discards = sinks.flatMap((g) => g.tables).reduce((sum, t) => sum + t.discards, 0);
  return [
    plural(names(groups), "group"),
    lags.length && `greatest lag ${duration(Math.max(...lags))}`,
    `${count(speed)} changes/s ${sinks.length ? "applied" : "captured"}`,
    discards && `${plural(discards, "change")} discarded`,
  ].filter(Boolean).join(" · ");
}

/** Errors first, then warnings. @param {Group[]} groups */
export function problems(groups) {
  /** @type {Map<string, Element>[]} */
  const [errors, warnings] = [new Map(), new Map()];
  for (const g of groups) {
    /** @param {Tone} tone @param {Partial<Fault>} fault */
    const add = (tone, fault) => {
      // A capture's trails repeat its problems.
      const key = `${g.group} ${fault.message}`;
      const element = notice(tone, h("a", { href: `#${keyOf(g)}` }, g.group), fault);
      element.setAttribute("data-key", key);
      (tone === "bad" ? errors : warnings).set(key, element);
    };
    const tone = g.error || toneOf(g.state) === "bad" ? "bad" : "warn";
    if (g.error) add(tone, g.error);
    else if (g.state === "down") add(tone, { message: g.detail ?? "Not heard from: killed, frozen or cut off." });
    else if (g.detail && ["failed", "retrying", "parked"].includes(g.state)) add(tone, { message: g.detail });
    if (g.unreached) add("warn", { message: g.unreached });
    for (const message of g.warnings) add("warn", { message });
  }
  return [...errors.values(), ...warnings.values()];
}

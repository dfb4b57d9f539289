// The line at the top, and the problems behind it.

import { h } from "./dom.js";
import { count, duration, plural } from "./format.js";
import { condition, keyOf, loadRate, notice, toneOf } from "./widgets.js";

/** Worst first: a condition, and what is said of one group and of several. */
const PHRASES = [
  ["failed", "has failed", "have failed"], ["down", "is down", "are down"],
  ["uncovered", "does not cover every table", "do not cover every table"],
  ["differs", "differs from its source", "differ from their sources"],
  ["unknown", "is in an unknown state", "are in an unknown state"], ["retrying", "is retrying", "are retrying"],
  ["parked", "has parked tables", "have parked tables"], ["lagging", "is lagging", "are lagging"],
  ["discarded", "has discarded changes", "have discarded changes"],
  ["stopped", "is stopped", "are stopped"], ["new", "has never run", "have never run"],
  ["standby", "is on standby", "are on standby"], ["loading", "is loading", "are loading"],
  ["altering", "is altering a table", "are altering tables"], ["starting", "is starting", "are starting"],
];

const DOUBTS = {
  differs: ["The last comparison found differences.", "mend them, as strait verify --repair does"],
  discarded: ["Changes were discarded, and no comparison has found the target equal since.", "replay them"],
};
const MOST_PARKED = 10;

/** @param {Group[]} groups */
const names = (groups) => new Set(groups.map((g) => g.group)).size;

/** Names stay out of the text, so that only a healthy one can say "flowing". @param {Group[]} groups */
export function verdict(groups) {
  const cutOff = groups.find((g) => g.is_stream_unreached);
  if (cutOff) {
    const text = cutOff.store?.startsWith("Kafka at ") ? "Kafka cannot be read" : "The stream cannot be read";
    return { text, tone: toneOf("down") };
  }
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
  const loading = groups.filter((g) => g.loads.length);
  const discards = sinks.flatMap((g) => g.tables).reduce((sum, t) => sum + t.discards, 0);
  return [
    plural(names(groups), "group"),
    lags.length && `greatest lag ${duration(Math.max(...lags))}`,
    groups.every((g) => !g.unreached) && `${count(speed)} changes/s ${sinks.length ? "applied" : "captured"}`,
    loading.length && `${count(loading.reduce((sum, g) => sum + loadRate(g), 0))} rows/s loaded`,
    discards && `${plural(discards, "change")} discarded`,
  ].filter(Boolean).join(" · ");
}

/** @param {Group} g @returns {[Tone, Partial<Fault>][]} */
function problemsOf(g) {
  /** @type {[Tone, Partial<Fault>][]} */
  const found = [];
  const tone = g.error || toneOf(g.state) === "bad" ? "bad" : "warn";
  const silence = "Not heard from: killed, frozen or cut off.";
  if (g.error) found.push([tone, g.error]);
  else if (g.state === "down") found.push([tone, { message: g.detail ?? silence }]);
  else if (g.detail && ["failed", "retrying", "parked"].includes(g.state)) found.push([tone, { message: g.detail }]);
  const parked = g.tables.flatMap((t) => t.error ?? []);
  for (const error of parked.slice(0, MOST_PARKED)) found.push([tone, error]);
  if (parked.length > MOST_PARKED) {
    found.push([tone, { message: `${plural(parked.length - MOST_PARKED, "more parked table")}: see its tables.` }]);
  }
  // A group that is cut off from the same server says so in an error of its own.
  if (g.unreached && !g.unreached.startsWith(`[${g.error?.code}]`)) found.push(["warn", { message: g.unreached }]);
  if (g.doubt) {
    const [message, first] = DOUBTS[g.doubt];
    const remedy = `${first}, and compare again, below or with: strait verify ${g.group}`;
    found.push([toneOf(g.doubt), { message, remedy }]);
  }
  for (const message of g.warnings) found.push(["warn", { message }]);
  return found;
}

/** Errors first, then warnings, and each once with the groups that have it. @param {Group[]} groups */
export function problems(groups) {
  /** @type {Map<string | undefined, {tone: Tone, fault: Partial<Fault>, links: Map<string, Element>}>} */
  const byMessage = new Map();
  for (const g of groups) {
    for (const [tone, fault] of problemsOf(g)) {
      const problem = byMessage.get(fault.message) ?? { tone, fault, links: new Map() };
      problem.links.set(g.group, h("a", { href: `#${keyOf(g)}` }, g.group));
      byMessage.set(fault.message, problem);
    }
  }
  const sorted = [...byMessage.values()].sort((a, b) => Number(b.tone === "bad") - Number(a.tone === "bad"));
  return sorted.map(({ tone, fault, links }) => {
    const element = notice(tone, h("span", "", ...[...links.values()].flatMap((a) => [", ", a]).slice(1)), fault);
    element.setAttribute("data-key", fault.message ?? "");
    return element;
  });
}

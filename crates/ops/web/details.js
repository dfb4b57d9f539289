// The selected group: its controls, tables and workers.

import { controls, deedButton, outcome } from "./actions.js";
import { h, render } from "./dom.js";
import { count, duration, moment, plural, rate } from "./format.js";
import {
  badge, condition, grid, keyOf, mapping, matches, numberCell, roleOf, throughput,
} from "./widgets.js";

const MOST_ROWS = 200;
/** @type {Counter[]} */
const USUAL = ["inserts", "updates", "deletes"];
/** @type {Counter[]} */
const TROUBLE = ["collisions", "conflicts", "discards", "exceptions"];
/** @type {Counter[]} */
const COUNTERS = ["loaded_rows", ...USUAL, "truncates", "skipped", ...TROUBLE];

/** The counts are kept with the tables, on a server that has not answered. @param {Group} g */
const isUncounted = (g) => Boolean(g.unreached) && !g.tables.length;

/** @param {Group} g @param {Action} action @param {boolean} isStale */
export function drawGroup(g, action, isStale) {
  const ends = [g.database, `stream ${g.stream}`];
  const route = g.kind === "unknown" ? "" : `: ${(g.kind === "sink" ? ends.reverse() : ends).join(" → ")}`;
  const facts = [
    ["Lag", duration(g.lag_seconds)], ["Throughput", g.unreached ? rate(null) : throughput(g)],
    ["Changes", count(isUncounted(g) ? null : g.changes)], ["Skipped", count(isUncounted(g) ? null : g.skipped)],
    ...(g.process ? [[`Process ${g.process.pid}, since`, moment(g.process.started_ms)]] : []),
  ];
  render("group",
    h("div", "bar",
      h("div", "", h("h2", "title", g.group, badge(condition(g))), h("p", "muted route", roleOf(g) + route)),
      h("div", "controls", ...controls(g, action, isStale))),
    h("div", { id: "outcome", role: "status", tabindex: -1 }, outcome(g, action)),
    g.detail && !g.error && h("p", "message", g.detail),
    h("dl", "", ...facts.map(([name, value]) => h("div", "", h("dt", "", name), h("dd", "", value)))));
  render("workers", ...(g.workers.length ? [
    h("h3", "", "Workers ", h("small", "", count(g.workers.length),
      g.most_workers > 1 && ` · the tables can keep ${count(g.most_workers)} busy`)),
    grid("Workers", ["Worker", "State", "#Tables"], g.workers.map((w) => h("tr", { "data-key": w.name },
      h("td", "name", w.name), h("td", "", badge(w.state), w.detail && h("p", "message muted", w.detail)),
      numberCell(w.tables.length)))),
  ] : []));
}

/** @param {Load} load */
function progress({ table, rows, estimated_rows, rows_per_second, seconds_left }) {
  // Stale statistics may give fewer rows than have come already.
  const total = estimated_rows && estimated_rows >= rows ? estimated_rows : null;
  // The total is an estimate, so the bar is never full before the load ends.
  const value = total ? Math.min(rows / total, 0.99).toFixed(3) : null;
  return h("div", "load", h("progress", { value, "aria-label": `Load of ${table}` }), h("small", "",
    `${count(rows)}${total ? ` of about ${count(total)}` : ""} rows · ${rate(rows_per_second)}`,
    total !== null && seconds_left !== null && ` · ${duration(seconds_left)} left`));
}

/** @param {Group} g @param {string} filter @param {boolean} isFree whether a load may be begun */
export function drawTables(g, filter, isFree) {
  const loads = new Map(g.loads.map((load) => [load.table, load]));
  const isLive = ["running", "loading", "altering", "parked"].includes(g.state) && !g.unreached;
  const stateOf = (/** @type {Table} */ t) => {
    if (loads.has(t.source)) return "loading";
    // A table does not follow while its group stands still, and one that is queued or copied waits for the other loads.
    return (t.state === "following" && !isLive) || (t.state === "loading" && loads.size > 0) ? "waiting" : t.state;
  };
  // What needs a look comes first, so that the cap never hides it.
  const rank = (/** @type {Table} */ t) =>
    [t.state === "parked", loads.has(t.source), t.state === "loading", t.discards > 0, true].indexOf(true);
  const found = g.tables
    .filter((t) => matches(filter, t.source, t.target, stateOf(t), t.owner))
    .sort((a, b) => rank(a) - rank(b));
  const counters = COUNTERS.filter((c) => USUAL.includes(c) || g.tables.some((t) => t[c]));
  const hasOwners = g.tables.some((t) => t.owner);
  const isSink = g.kind === "sink";
  const rows = found.slice(0, MOST_ROWS).map((t) => {
    const load = loads.get(t.source);
    return h("tr", { "data-table": t.source, "data-key": `${t.source} ${t.target}` },
      h("td", "name", mapping(t.source, t.target), load && progress(load), t.detail && h("p", "message", t.detail)),
      h("td", "", badge(stateOf(t))),
      ...counters.map((c) => numberCell(t[c], TROUBLE.includes(c))), hasOwners && h("td", "muted", t.owner),
      isSink && h("td", "", deedButton({ name: "load", table: t.source }, "Load",
        { class: "small", disabled: !isFree, "aria-label": `Load ${t.source}` })));
  });
  const heads = ["Table", "State", ...counters.map((c) => `#${c.replace("_", " ")}`), ...(hasOwners ? ["Owner"] : []),
    ...(isSink ? ["Action"] : [])];
  const none = isUncounted(g) ? "Not known." : g.tables.length ? "No table matches." : "None yet.";
  render("table-count", found.length < g.tables.length && `${count(found.length)} of `,
    !isUncounted(g) && count(g.tables.length));
  render("tables", h("div", { "data-key": keyOf(g) },
    rows.length ? grid("Tables", heads, rows) : h("p", "muted", none),
    found.length > MOST_ROWS
      && h("p", "muted", `${plural(found.length - MOST_ROWS, "more table")} can be found with the filter.`)));
}

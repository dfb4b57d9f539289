// One row for each stream: what writes it on the left, what reads it on the right.

import { h, svg } from "./dom.js";
import { duration } from "./format.js";
import { badge, condition, keyOf, roleOf, throughput, toneOf } from "./widgets.js";

const ENGINES = new Map([
  ["postgres", "PostgreSQL"], ["postgresql", "PostgreSQL"], ["mysql", "MySQL"], ["mariadb", "MariaDB"],
  ["oracle", "Oracle"],
]);
const DATABASE = "M4 6a8 3 0 0 0 16 0A8 3 0 0 0 4 6v12a8 3 0 0 0 16 0V6M4 12a8 3 0 0 0 16 0";
const STREAM = "M3 7q4.5-4 9 0t9 0M3 12q4.5-4 9 0t9 0M3 17q4.5-4 9 0t9 0";

/** @param {string} d @param {string} name @param {string[]} notes */
const node = (d, name, ...notes) => h("div", "node",
  svg("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d })),
  h("div", "", h("strong", "", name), ...notes.map((note) => h("small", "", note))));

/** @param {string} name */
const stream = (name) => node(STREAM, name, "Stream");

/** @param {Group} g */
function end(g) {
  if (g.input_stream) return stream(g.input_stream);
  const [, scheme, host, name] = /^(\w+):\/\/(?:[^/]*@)?([^/?]*)\/?([^?]*)/.exec(g.database) ?? [];
  if (!scheme) return node(DATABASE, g.database || "Database");
  return node(DATABASE, name || host, ENGINES.get(scheme) ?? scheme, name && host);
}

/** @param {Group} g @param {Group | undefined} selected */
function link(g, selected) {
  const state = condition(g);
  const isMoving = (Boolean(g.changes_per_second) || g.loads.length > 0) && !g.unreached
    && ["running", "loading", "parked"].includes(g.state);
  return h("div", `link ${toneOf(state)}${isMoving ? " moving" : ""}`, h("a", {
    href: `#${keyOf(g)}`, "data-group": g.group, "data-state": g.state, "aria-current": g === selected && "true",
  },
  h("span", "line-up", h("strong", "", g.group), badge(state)),
  h("small", "line-up", h("span", "", roleOf(g)), h("span", g.is_lagging ? "alert" : "",
    g.lag_seconds === null ? "" : `lag ${duration(g.lag_seconds)}`,
    g.lag_seconds !== null && g.changes_per_second !== null && " · ",
    g.changes_per_second === null ? "" : throughput(g)))));
}

/** A pump's stream comes after the one that it reads. @param {Group[]} groups */
function streamsInOrder(groups) {
  /** @type {Set<string>} */
  const order = new Set();
  /** @param {string} name */
  const visit = (name) => {
    if (order.has(name)) return;
    order.add(name);
    for (const g of groups) if (g.input_stream === name) visit(g.stream);
  };
  for (const g of groups) if (!groups.some((p) => p.input_stream && p.stream === g.stream)) visit(g.stream);
  for (const g of groups) visit(g.stream);
  return [...order];
}

/** @param {Group[]} groups @param {Group | undefined} selected */
export function topology(groups, selected) {
  const known = groups.filter((g) => g.kind !== "unknown");
  const rows = streamsInOrder(known).map((name) => {
    /** @param {string} kind @param {string} none */
    const side = (kind, none) => {
      const legs = known.filter((g) => g.stream === name && g.kind === kind).map((g) => {
        const parts = [link(g, selected), end(g)];
        return h("div", { class: "leg", "data-key": g.group }, ...(kind === "sink" ? parts : parts.reverse()));
      });
      return h("div", `side ${kind}`, ...legs, !legs.length && h("p", "absent", none));
    };
    const pumps = known.filter((g) => g.input_stream === name).map((g) => g.group).join(", ");
    return h("div", { class: "flow", "data-key": name }, side("capture", "Captured elsewhere"), stream(name),
      side("sink", pumps ? `Read by ${pumps}` : "No sink here"));
  });
  const strays = groups.filter((g) => g.kind === "unknown").map((g) => link(g, selected));
  return [...rows, strays.length > 0 && h("div", "strays", h("p", "muted", "Parameter files with errors"), ...strays)];
}

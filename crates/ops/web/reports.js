// A sink's discards, and its last verification.

import { deedButton } from "./actions.js";
import { h, render } from "./dom.js";
import { count, moment, plural } from "./format.js";
import { badge, grid, mapping, matches, notice, numberCell } from "./widgets.js";

const MOST_ROWS = 50;
/** As many as the server gives. */
const DISCARDS_AT_ONCE = 100;

/** @param {Discards} report */
function discards({ file, waiting, settled, from, discards }) {
  const others = settled > 0 && ` ${plural(settled, "other")} there: replayed, or of tables loaded since.`;
  if (!waiting) return [h("p", "muted", settled ? `None waits in ${file}.` : "None on file.", others)];
  const to = from + discards.length;
  /** @param {string} text @param {number} start @param {boolean} can */
  const turn = (text, start, can) => h("button", { class: "small", "data-from": start, disabled: !can }, text);
  return [
    h("p", "muted", `${count(waiting)} waiting in ${file}.`, others),
    discards.length < waiting && h("p", "controls", turn("Newer", Math.max(0, from - DISCARDS_AT_ONCE), from > 0),
      h("span", "muted", `${count(from + 1)} to ${count(to)}, newest first`), turn("Older", to, to < waiting)),
    grid("Discards", ["Committed", "Table", "Change", "Position", "Error"], discards.map((d) =>
      h("tr", { "data-key": `${d.position} ${d.target}` }, h("td", "", d.committed_ms ? moment(d.committed_ms) : ""),
        h("td", "name", mapping(d.table, d.target)), h("td", "", d.op), h("td", "", d.position),
        h("td", "name message", d.code && h("code", "", d.code), " ", d.error)))),
  ];
}

/** @param {Comparison} t */
const differing = (t) => t.missing + t.extra + t.different + t.unlisted;

/** @param {Comparison} t */
function comparison(t) {
  const differences = t.differences.map(({ kind, key, columns }) => h("li", "", `${kind} `,
    h("code", "", typeof key === "string" ? key : JSON.stringify(key)),
    columns?.length > 0 && ` ${columns.join(", ")}`));
  /** @type {[string, Tone]} */
  const [word, tone] = t.error ? ["error", "bad"] : t.skipped ? ["skipped", "idle"]
    : t.unknown && t.repaired >= differing(t) ? ["not known", "warn"]
    : !differing(t) ? ["equal", "good"] : t.repaired >= differing(t) ? ["repaired", "warn"] : ["differs", "bad"];
  return h("tr", { "data-key": `${t.source} ${t.target}` },
    h("td", "name", mapping(t.source, t.target), h("p", "message muted", t.error ?? t.skipped),
      differences.length > 0 && h("ul", "", ...differences),
      t.unlisted > 0 && h("p", "muted", `${plural(t.unlisted, "difference")} not listed`)),
    h("td", "", badge(word, tone)), ...[t.source_rows, t.target_rows, t.in_flight].map((n) => numberCell(n)),
    ...[t.missing, t.extra, t.different].map((n) => numberCell(n, true)), numberCell(t.repaired));
}

/** @param {Verification} report @param {string} filter */
function verification({ finished_ms, equal, tables }, filter) {
  if (finished_ms === null) return [h("p", "muted", "Never run.")];
  const rank = (/** @type {Comparison} */ t) => (t.error || t.unknown || differing(t) ? 0 : t.skipped ? 1 : 2);
  const heads = ["#Source rows", "#Target rows", "#In flight", "#Missing", "#Extra", "#Different", "#Repaired"];
  const found = tables.filter((t) => matches(filter, t.source, t.target)).sort((a, b) => rank(a) - rank(b));
  const known = equal ? badge("equal", "good") : badge("not equal", "bad");
  return [
    h("p", "", equal === null ? badge("not known for every table", "warn") : known,
      h("span", "muted", ` as of ${moment(finished_ms)}`)),
    found.length > 0 && grid("Verification", ["Table", "Result", ...heads], found.slice(0, MOST_ROWS).map(comparison)),
    found.length > MOST_ROWS
      && h("p", "muted", `${plural(found.length - MOST_ROWS, "more table")} can be found with the filter.`),
  ];
}

/**
 * @param {Group} g @param {{discards?: Answer<Discards>, verify?: Answer<Verification>}} reports
 * @param {string} filter @param {boolean} isFree whether a command may be begun
 */
export function drawReports(g, reports, filter, isFree) {
  /**
   * @template T @param {string} id @param {string} title @param {Child} button @param {Answer<T> | undefined} answer
   * @param {(value: T, filter: string) => Child[]} body
   */
  const part = (id, title, button, answer, body) => render(id, ...(g.kind !== "sink" ? [] : [
    h("div", "bar", h("h3", "", title), button),
    answer?.fault && notice("warn", "Could not be read", answer.fault),
    ...(answer?.value ? body(answer.value, filter) : [!answer && h("p", "muted", "Reading…")]),
  ]));
  const canReplay = isFree && Boolean(reports.discards?.value?.waiting);
  part("discards", "Discards", deedButton({ name: "replay" }, "Replay", { id: "replay", disabled: !canReplay }),
    reports.discards, discards);
  part("verify", "Verification", deedButton({ name: "verify" }, "Compare", { id: "compare", disabled: !isFree }),
    reports.verify, verification);
}

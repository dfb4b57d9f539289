// Holds the state, polls the server, and answers the user.

import { isFree } from "./actions.js";
import { ask, groupPath, hasToken, setToken } from "./api.js";
import { drawCharts } from "./charts.js";
import { drawGroup, drawTables } from "./details.js";
import { byId, render } from "./dom.js";
import { clock } from "./format.js";
import { drawReports } from "./reports.js";
import { topology } from "./topology.js";
import { problems, summary, verdict } from "./verdict.js";
import { icon, keyOf, notice, toneOf } from "./widgets.js";

const POLL_MS = 2000;
/** A server that hangs gives no error, so age alone must end a good verdict. */
const STALE_MS = 10_000;

const filter = /** @type {HTMLInputElement} */ (byId("filter"));
const token = /** @type {HTMLInputElement} */ (byId("token"));

/** @type {Answer<Overview> & {status?: number}} */
let overview = {};
/** @type {Answer<{series: Series[]}>} */
let series = {};
/** By group name, so that a late answer never shows under another group. */
const reports = /** @type {Map<string, Parameters<typeof drawReports>[1]>} */ (new Map());
const actions = /** @type {Map<string, Action>} */ (new Map());
const underWay = /** @type {Set<string>} */ (new Set());
/** Where the list of discards begins. */
let discardsFrom = 0;
let heardAt = Date.now();
let shownAt = heardAt;

function selection() {
  const groups = overview.value?.groups ?? [];
  const hash = new URLSearchParams(location.hash.slice(1));
  const named = groups.filter((g) => g.group === hash.get("group"));
  // No other group stands in for one that has gone, or Stop would be pressed for the wrong one.
  if (hash.has("group")) return named.find((g) => g.stream === hash.get("stream")) ?? named.at(0);
  return groups.find((g) => g.error || toneOf(g.state) === "bad")
    ?? groups.find((g) => g.kind === "sink") ?? groups.at(0);
}

/** Why what is known may no longer hold. @returns {{text: string, tone: Tone} | null} */
function outage() {
  if (overview.status === 401) {
    return { text: hasToken() ? "The token was refused" : "This server needs a token", tone: "warn" };
  }
  if (overview.fault && overview.status) return { text: "The server reports an error", tone: "bad" };
  const now = Date.now();
  if (overview.fault || now - Math.max(heardAt, shownAt) > STALE_MS) {
    return { text: "The server cannot be reached", tone: "bad" };
  }
  return !overview.value || now - heardAt > STALE_MS ? { text: "Connecting…", tone: "idle" } : null;
}

function draw() {
  const { value, fault, status } = overview;
  const groups = value?.groups ?? [], selected = selection(), trouble = outage();
  const { text, tone } = trouble ?? verdict(groups);
  // A hidden tab does not poll, so its title cannot vouch for anything.
  document.title = document.hidden ? "Strait" : `${text} – Strait`;
  document.body.classList.toggle("stale", Boolean(trouble));
  byId("banner").className = tone;
  render("verdict", icon(tone), text);
  render("summary", trouble ? value && `What is shown is stale: it dates from ${clock(heardAt)}.` : summary(groups));
  render("server", value && `${value.host} · ${value.server} · version ${value.version}`);
  render("problems", fault && Boolean(status) && status !== 401 && notice("bad", "Server", fault), ...problems(groups));
  if (byId("login").hidden === (status === 401)) {
    byId("login").hidden = status !== 401;
    token.focus();
  }
  byId("empty").hidden = !value || groups.length > 0;
  byId("data").hidden = !groups.length;
  byId("details").hidden = !selected;
  byId("gone").hidden = Boolean(selected);
  if (!value || !groups.length) return;
  render("topology", ...topology(groups, selected));
  drawCharts(value, series, selected);
  if (!selected) return;
  const action = actions.get(selected.group) ?? {}, mayBegin = isFree(selected, action, Boolean(trouble));
  drawGroup(selected, action, Boolean(trouble));
  drawTables(selected, filter.value, mayBegin);
  drawReports(selected, reports.get(selected.group) ?? {}, filter.value, mayBegin);
}

/**
 * Each path has one request at a time, so that a slow one neither piles up nor holds up the rest.
 * @template T @param {string} path @param {(answer: Answer<T> & {status: number}) => void} keep
 */
async function poll(path, keep) {
  if (underWay.has(path)) return;
  underWay.add(path);
  keep(await ask(path));
  underWay.delete(path);
  draw();
}

function pollReports() {
  const g = selection();
  if (g?.kind !== "sink") return;
  const kept = reports.get(g.group) ?? {};
  reports.set(g.group, kept);
  const from = discardsFrom;
  poll(groupPath(g.group, `discards?from=${from}`), (/** @type {Answer<Discards>} */ answer) => {
    if (from !== discardsFrom) return;
    // A replay may have left fewer than come before this part of the list.
    if (from > 0 && answer.value?.discards.length === 0) discardsFrom = 0;
    else kept.discards = answer;
  });
  poll(groupPath(g.group, "verify"), (/** @type {Answer<Verification>} */ answer) => (kept.verify = answer));
}

function refresh() {
  poll("groups", (/** @type {typeof overview} */ answer) => {
    overview = { value: overview.value, ...answer };
    if (!answer.value) return;
    heardAt = Date.now();
    for (const { group, state } of answer.value.groups) {
      const action = actions.get(group);
      if (action?.fault && (action.state ??= state) !== state) actions.delete(group);
    }
    poll("history", (/** @type {typeof series} */ history) => (series = { value: series.value, ...history }));
    pollReports();
  });
}

/** @param {string} group @param {Action} action @param {string} focus the pressed button is about to go */
function advance(group, action, focus) {
  actions.set(group, action);
  draw();
  byId(focus).focus({ preventScroll: action.step !== "confirm" });
}

/** @param {string} group @param {Deed} deed */
async function send(group, deed) {
  advance(group, { step: "send", deed }, "outcome");
  // The group's state and its job tell of a success, and go on being true.
  const { name, ...request } = deed;
  const { fault } = await ask(groupPath(group, name), request);
  actions.set(group, { fault });
  draw();
  refresh();
}

/** The default selection follows failures, and must not move from under someone who works on it. */
function pin() {
  const g = selection();
  if (g && location.hash !== `#${keyOf(g)}`) history.replaceState(null, "", `#${keyOf(g)}`);
  return g;
}

byId("details").addEventListener("focusin", pin);
byId("details").addEventListener("click", ({ target }) => {
  const g = pin(), { id, dataset } = /** @type {HTMLElement} */ (target);
  if (!g) return;
  const asked = actions.get(g.group)?.deed;
  if (id === "start") send(g.group, { name: "start" });
  else if (dataset.deed) advance(g.group, { step: "confirm", deed: JSON.parse(dataset.deed) }, "cancel");
  else if (id === "cancel") advance(g.group, {}, "stop");
  else if (asked && id === `confirm-${asked.name}`) send(g.group, asked);
  else if (dataset.from) {
    discardsFrom = Number(dataset.from);
    pollReports();
  }
});
addEventListener("keydown", ({ key }) => {
  const g = selection();
  if (key === "Escape" && g && actions.get(g.group)?.step === "confirm") advance(g.group, {}, "stop");
});
filter.addEventListener("input", draw);
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(token.value.trim());
  token.value = "";
  refresh();
});
addEventListener("hashchange", () => {
  for (const [group, { step }] of actions) if (step !== "send") actions.delete(group);
  discardsFrom = 0;
  filter.value = "";
  draw();
  // In one column the details are several screens below the topology.
  if (matchMedia("(max-width: 900px)").matches) byId("details").scrollIntoView();
  pollReports();
});
addEventListener("resize", draw);
document.addEventListener("visibilitychange", () => {
  shownAt = Date.now();
  draw();
  if (!document.hidden) refresh();
});
setInterval(() => {
  // Asking again with a refused token would only fill the server's log.
  if (document.hidden || overview.status === 401) return;
  if (outage()) draw();
  refresh();
}, POLL_MS);
refresh();

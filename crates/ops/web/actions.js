// What an operator can do to a group: the buttons, the question before each, and what has come of it.

import { h } from "./dom.js";
import { moment } from "./format.js";
import { notice } from "./widgets.js";

/** For each deed that is asked about: the word on its button, and what is asked. */
const QUESTIONS = {
  stop: ["stop", (/** @type {Deed} */ _, /** @type {Group} */ g) => `Stop ${g.group}? It resumes where it stops.`],
  skip: ["skip", (/** @type {Deed} */ { csn }) => `Move the whole transaction at CSN ${csn} to the discard file, and `
    + "go on? The target lacks its changes until they are replayed."],
  replay: ["replay", () => "Apply the discards that wait? One whose row has changed since is left alone."],
  load: ["load", (/** @type {Deed} */ { table }) => `Replace the target's rows of ${table} with the source's?`],
  verify: ["comparison", () => "Compare every table with its source? That reads both whole, and changes nothing."],
};
const JOBS = { replay: "The replay", load: "The load", verify: "The comparison" };

/** A button that a click on the details finds by its `data-deed`. @param {Deed} deed @param {string} text */
export const deedButton = (deed, text, /** @type {import("./dom.js").Attributes} */ more = {}) =>
  h("button", { "data-deed": JSON.stringify(deed), ...more }, text);

/** Whether a command may be begun for it now. @param {Group} g @param {Action} action @param {boolean} isStale */
export const isFree = (g, action, isStale) => g.kind === "sink" && !isStale && !action.step && !g.job?.is_running;

/** @param {Group} g @param {Action} action @param {boolean} isStale */
export function controls(g, { step, deed }, isStale) {
  // Cancel takes the place of Stop, so that a double click stops nothing.
  if (step === "confirm" && deed && deed.name !== "start") {
    const word = QUESTIONS[deed.name][0];
    return [h("button", { id: `confirm-${deed.name}`, class: "danger", disabled: isStale }, `Confirm ${word}`),
      h("button", { id: "cancel" }, "Cancel")];
  }
  /** @param {Deed} own @param {boolean} can @param {string[]} texts at rest and while it is sent */
  const button = (own, can, [text, busy], style = "") => {
    const isSent = deed?.name === own.name && step === "send";
    const more = { id: own.name, class: style, disabled: !can || isStale || Boolean(step), "aria-busy": `${isSent}` };
    return deedButton(own, isSent ? busy : text, more);
  };
  return [
    g.skippable_csn && button({ name: "skip", csn: g.skippable_csn }, true, ["Skip transaction", "Skipping…"]),
    button({ name: "start" }, g.can_start, ["Start", "Starting…"], "primary"),
    button({ name: "stop" }, g.can_stop, ["Stop", "Stopping…"]),
  ];
}

/** @param {Job} job */
function jobNotice({ name, started_ms, is_running, message, error }) {
  const title = `${JOBS[name]} that began ${moment(started_ms)}`;
  if (is_running) return notice("busy", `${title} is running`, {});
  return error ? notice("warn", `${title} has ended on an error`, error)
    : notice("good", `${title} has ended`, { message: message ?? "" });
}

/** @param {Group} g @param {Action} action */
export function outcome(g, { step, deed, fault }) {
  if (step === "confirm" && deed && deed.name !== "start") {
    return notice("warn", /** @type {(deed: Deed, g: Group) => string} */ (QUESTIONS[deed.name][1])(deed, g), {});
  }
  return fault ? notice("bad", "The request failed", fault) : g.job && jobNotice(g.job);
}

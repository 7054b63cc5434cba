// Checking a job, and then submitting it or giving it to a schedule.

/** @import {Draft} from "./draft.js" */
/** @import {Report} from "./messages.js" */
import { newRequestId } from "../api.js";
import { t } from "../language.js";
import { button, icon } from "../parts.js";
import { risks } from "./findings.js";
import { liftPasswords, secretVariables } from "./passwords.js";
import { problemsIn } from "./problems.js";
import { fixedValuesOf, namesake } from "./schedule.js";
import { variablesIn } from "./spelling.js";
import { isDate } from "./variables.js";

/**
 * Whether a variable gets its value from the first step or from the schedule.
 * @param {Draft} draft
 * @param {string} name
 */
export const isGivenElsewhere = (draft, name) =>
  Object.hasOwn(draft.passwords, name) || (draft.isScheduled && isDate(name));

/** @param {Draft} draft */
function request(draft) {
  const typed = Object.entries(draft.variables).filter(([name, value]) => value && !isGivenElsewhere(draft, name));
  const used = variablesIn(draft.text);
  const given = [...typed, ...Object.entries(draft.passwords)].filter(([name]) => used.includes(name));
  return { jobText: draft.text, params: Object.fromEntries(given) };
}

/** @param {Draft} draft */
const times = ({ cron, zone }) => ({ cron: cron.trim(), zone: zone.trim() });

/** @param {Draft} draft */
export async function check(draft) {
  draft.changed();
  [draft.text, draft.problems] = [liftPasswords(draft.text, draft.variables), []];
  await draft.check.load({ ...request(draft), ...times(draft) });
  if (draft.check.error) draft.problems = problemsIn(draft, draft.check.error);
}

/**
 * Gives the page to go to.
 * @param {Draft} draft
 */
async function submit(draft) {
  const { jobText, params } = request(draft);
  const isSecret = secretVariables(jobText);
  const job = JSON.stringify([jobText, Object.entries(params).filter(([name]) => !isSecret(name))]);
  if (draft.sent.job !== job) draft.sent = { job, requestId: newRequestId() };
  const reply = await draft.submission.load({ jobText, params, name: draft.name, requestId: draft.sent.requestId });
  return reply && `#/jobs/${reply.jobId}`;
}

/** @param {Draft} draft */
async function schedule(draft) {
  const { scheduleName: name, inherited, skipsMissed } = draft;
  const [old, after] = [namesake(draft), [...new Set([draft.after, ...inherited.after])].filter(Boolean)];
  const rules = {
    ...inherited,
    after,
    skipMissed: skipsMissed,
    replace: old !== undefined,
    paused: old?.paused ?? false,
  };
  return (await draft.scheduling.load({ name, ...times(draft), ...request(draft), ...rules })) && "#/schedules";
}

/** @param {Draft} draft */
async function send(draft) {
  const [act, lookup] = draft.isScheduled ? [schedule, draft.scheduling] : [submit, draft.submission];
  draft.problems = [];
  const page = await act(draft);
  if (!page) draft.problems = problemsIn(draft, lookup.error);
  // The user may have left meanwhile.
  else if (location.hash.startsWith("#/new")) location.hash = page;
}

/**
 * @param {Draft} draft
 * @param {Report} report
 * @param {string} yes
 */
function askAndSend(draft, report, yes) {
  const effects = risks(report, draft.text);
  const [old, doubt] = [namesake(draft), fixedValuesOf(draft)];
  if (effects.length === 0 && !old && !doubt) return send(draft);
  const ofSchedule = old ? t("Replace the schedule {0}? It keeps its past runs.", old.name) : t("Add this schedule?");
  const lines = draft.isScheduled
    ? [ofSchedule, doubt, effects.length > 0 && t("In its first run:")]
    : [t("Start this job now?")];
  draft.confirmation.ask({ text: [...lines, ...effects].filter(Boolean).join("\n"), yes, act: () => send(draft) });
}

/** @param {Draft} draft */
export function reviewActions(draft) {
  const { value: report, busy: isChecking } = draft.check;
  const isSending = draft.submission.busy || draft.scheduling.busy;
  const label = namesake(draft) ? t("Replace schedule") : draft.isScheduled ? t("Add schedule") : t("Submit job");
  const cannotCheck = !draft.text || draft.rival !== "" || isChecking || isSending;
  const onclick = () => report && askAndSend(draft, report, label);
  return [
    button({ id: "check", disabled: cannotCheck, onclick: () => check(draft) }, t("Check")),
    button(
      { id: "submit", class: "primary", disabled: !report || isSending, onclick },
      isSending && icon("busy"),
      label,
    ),
  ];
}

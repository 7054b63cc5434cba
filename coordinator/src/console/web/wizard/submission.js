// Submitting a job that has passed its check, or giving it to a schedule.

/** @import {Draft} from "./draft.js" */
import { newRequestId, saveFile } from "../api.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import { button, field, icon, input } from "../parts.js";
import { variablesIn } from "./variables.js";

/** A schedule gives these their values. One that is typed in is only for the check. */
const BUILT_IN_DATES = ["bizdate", "bizmonth", "cyctime", "gmtdate"];

/** @param {Draft} draft */
export function request({ text, variables }) {
  const given = variablesIn(text).filter((name) => variables[name]);
  return { jobText: text, params: Object.fromEntries(given.map((name) => [name, variables[name]])) };
}

/** @param {Draft} draft */
async function submit(draft) {
  draft.requestId ||= newRequestId();
  const reply = await draft.submission.load({ ...request(draft), name: draft.name, requestId: draft.requestId });
  if (reply) location.hash = `#/jobs/${reply.jobId}`;
}

/** @param {Draft} draft */
async function schedule(draft) {
  const { jobText, params } = request(draft);
  BUILT_IN_DATES.forEach((name) => delete params[name]);
  const [name, cron, zone] = [draft.name.replace(/[^\p{L}\p{N}._-]+/gu, "-"), draft.cron.trim(), draft.zone.trim()];
  if (await draft.scheduling.load({ name, cron, zone, jobText, params })) location.hash = "#/schedules";
}

/** @param {Draft} draft */
export function reviewActions(draft) {
  const { text, check, submission, scheduling } = draft;
  const download = () => saveFile("job.json", new Blob([`${text.trimEnd()}\n`], { type: "application/json" }));
  const disabled = !check.value || check.busy || submission.busy || scheduling.busy;
  const [act, label] = draft.cron.trim() ? [schedule, t("Add schedule")] : [submit, t("Submit job")];
  return [
    button({ id: "download-job", disabled: !text, onclick: download }, icon("download"), t("Download")),
    button({ id: "submit", class: "primary", disabled, onclick: () => act(draft) }, label),
  ];
}

/** @param {Draft} draft */
export function scheduleFields(draft) {
  return h(
    "div",
    { class: "fields" },
    field(
      t("Schedule"),
      input(draft, "cron", { id: "cron", class: "code", placeholder: "30 2 * * *" }),
      t("A cron expression. Leave it empty to run the job once, now."),
    ),
    draft.cron.trim() !== "" &&
      field(
        t("Time zone"),
        input(draft, "zone", { id: "zone" }),
        t("Each run gets its own bizdate. The value typed here is only for the check."),
      ),
  );
}

// The schedules: their next and last runs, pausing them, and asking for runs.

/** @import {Schedule} from "./messages.js" */
import { call, newRequestId, session } from "./api.js";
import { Confirmation } from "./confirm.js";
import { h } from "./dom.js";
import { effectsOf, statementsOf } from "./job/effects.js";
import { stateBadge } from "./job/status.js";
import { search } from "./jobs.js";
import { momentIn, t, whole } from "./language.js";
import { badge, button, card, empty, field, heading, input, table } from "./parts.js";
import { editSchedule } from "./wizard/page.js";

/** @returns {import("./main.js").Page} */
export function schedulesPage() {
  /** @type {Schedule[] | null} */
  let schedules = null;
  const confirmation = new Confirmation();
  /** The past days that are being chosen for a schedule. */
  const days = { name: "", from: "", to: "" };

  async function refresh() {
    ({ schedules } = await call("ListSchedules", {}));
  }

  /** @param {typeof days} asked */
  async function askToRun(asked) {
    const request = { ...asked, requestId: newRequestId(), dryRun: false };
    const planned = await call("RunSchedule", { ...request, dryRun: true, describe: true });
    const { runs, describedRuns, problem } = planned;
    const [first, last] = [runs[0], runs[runs.length - 1]].map(({ time, dates }) =>
      [time, ...Object.entries(dates).map(([date, value]) => `${date}=${value}`)].join(", "),
    );
    const which = runs.length > 1 ? t("{0} runs, from {1} to {2}", whole(runs.length), first, last) : first;
    const statements = statementsOf((await call("GetJobText", { schedule: asked.name, time: runs[0].time })).text);
    if (runs.length > 1 && statements.length > 0) statements.unshift(t("The first run's job has:"));
    const unknown = t(
      "The tables of {0} of these runs are not known. {1}",
      whole(runs.length - describedRuns),
      problem,
    );
    const effects = [...effectsOf(planned), ...(describedRuns < runs.length ? [unknown] : [])];
    confirmation.ask({
      text: [t("Run {0} for {1}?", asked.name, which), ...effects, ...statements].join("\n"),
      yes: t("Run"),
      act: () => call("RunSchedule", request).then(() => Object.assign(days, { name: "" })),
    });
  }

  /** @param {Schedule} schedule */
  function actions(schedule) {
    const { name, paused, queued, isFromFile } = schedule;
    const edit = async () => editSchedule(schedule, await call("GetJobText", { schedule: name }));
    const pause = () =>
      confirmation.ask({
        text: t(
          "Pause {0}? Times that pass meanwhile are never run, and {1} runs that were asked for are dropped.",
          name,
          whole(queued),
        ),
        yes: t("Pause"),
        act: () => call("PauseSchedule", { name }).then(refresh),
      });
    const remove = () =>
      confirmation.ask({
        text: t("Remove {0}? It starts no more runs. Its jobs stay in the list.", name),
        yes: t("Remove"),
        act: () => call("RemoveSchedule", { name }).then(refresh),
      });
    const resume = () => confirmation.run(() => call("ResumeSchedule", { name }).then(refresh));
    return h(
      "div",
      { class: "actions" },
      button(
        { name: "run", onclick: () => confirmation.run(() => askToRun({ name, from: "", to: "" })) },
        t("Run now"),
      ),
      button({ name: "days", onclick: () => Object.assign(days, { name }) }, t("Past days")),
      button({ name: "pause", onclick: paused ? resume : pause }, paused ? t("Resume") : t("Pause")),
      !isFromFile && button({ name: "edit", onclick: () => confirmation.run(edit) }, t("Edit")),
      !isFromFile && button({ name: "remove", onclick: remove }, t("Remove")),
    );
  }

  /** @param {Schedule} schedule */
  function row(schedule) {
    const { name, cron, zone, after, paused, nextAt, waitingFor, isLate, queued, lastSuccessAt, runs } = schedule;
    const rule = [cron, zone, ...after.map((other) => t("after {0}", other))].join(" · ");
    return [
      [
        h("a", { href: "#/jobs", class: "name", onclick: () => search({ schedule: name }) }, name),
        h("small", {}, rule),
      ],
      [
        paused ? badge("neutral", t("Paused")) : momentIn(nextAt, zone),
        isLate && badge("bad", t("Late")),
        waitingFor && h("small", { class: "warning" }, t("Waiting for {0}", waitingFor)),
        queued > 0 && h("small", {}, t("{0} more runs asked for", whole(queued))),
      ],
      runs.length > 0 ? h("a", { href: `#/jobs/${runs[0].jobId}` }, stateBadge(runs[0])) : "–",
      momentIn(lastSuccessAt, zone),
      !session.isReadOnly && actions(schedule),
    ];
  }

  function daysForm() {
    const fields = [
      field(t("First day"), input(days, "from", { id: "from", type: "date", required: true, autofocus: true })),
      field(t("Last day"), input(days, "to", { id: "to", type: "date" })),
    ];
    return h(
      "form",
      { key: days.name, onsubmit: () => confirmation.run(() => askToRun(days)) },
      card(
        { title: `${t("Past days")} · ${days.name}`, tools: [button({ id: "plan-days", type: "submit" }, t("Next"))] },
        h("div", { class: "fields" }, fields),
        h("p", { class: "muted" }, t("These are the days of the runs. A run's bizdate is the day before.")),
      ),
    );
  }

  function view() {
    const head = heading(t("Schedules"), t("Jobs that run at set times, which are shown in each schedule's own zone."));
    if (!schedules) return [head];
    if (schedules.length === 0) {
      return [head, empty(t("No schedules"), t("Add one at the last step of a new job, or with drover schedule add."))];
    }
    const columns = [t("Schedule"), t("Next run"), t("Last run"), t("Last success"), ""];
    return [
      head,
      confirmation.view(),
      days.name !== "" && daysForm(),
      h(
        "div",
        { class: "card list" },
        table(
          t("Schedules"),
          columns,
          schedules.map(row),
          schedules.map(({ name }) => name),
        ),
      ),
    ];
  }

  return { section: "schedules", title: () => t("Schedules"), refresh, view };
}

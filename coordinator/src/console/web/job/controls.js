// Cancelling, resuming and running again.

/** @import {Job} from "../messages.js" */
import { call, newRequestId, session } from "../api.js";
import { Confirmation } from "../confirm.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import { button, icon, notice } from "../parts.js";
import { checkAnew, effectsOf, erasureOf, statementsOf } from "./effects.js";

const ASSUME = { nothing: 0, committed: 1, aborted: 2 };

/**
 * @param {string} jobId
 * @param {(job: Job) => void} changed
 * @param {() => Promise<string>} loadText Gives the job as JSON.
 */
export function jobControls(jobId, changed, loadText) {
  const confirmation = new Confirmation();
  // One for all tries, since a reply may be lost.
  const requestId = newRequestId();

  /** @param {number} assume */
  const resume = (assume) => () => call("ResumeJob", { jobId, assume }).then(changed);

  /** @param {Job} job */
  function askToCancel({ following }) {
    confirmation.ask({
      text: following
        ? t("Stop following? The source keeps its log, which grows, until you go on or release it.")
        : t("Cancel this job? The splits that are committed stay in the target, but staged rows are dropped."),
      yes: t("Cancel job"),
      no: t("Keep running"),
      act: () => call("CancelJob", { jobId }).then(changed),
    });
  }

  /** @param {Job} job */
  async function askToRerun(job) {
    const text = await loadText();
    const { risks, additions, refusal } = await checkAnew(jobId, text);
    const effects = refusal ? [refusal, ...effectsOf(job), ...statementsOf(text)] : [...additions, ...risks];
    confirmation.ask({
      text: [t("Run this job again from the start?"), ...effects].join("\n"),
      yes: t("Run again"),
      act: async () => (location.hash = `#/jobs/${(await call("RerunJob", { jobId, requestId })).jobId}`),
    });
  }

  /**
   * A job that has no plan yet finds its tables when it resumes, and so does a sync file's that starts over.
   * @param {Job} job
   * @param {string} text
   */
  async function risksOfResuming(job, text) {
    const [planned, hasPlan] = [[...erasureOf(job), ...statementsOf(text)], job.splits.total > 0];
    if (hasPlan && !(job.reader === "syncreader" && job.erases.length > 0)) return planned;
    const { risks, refusal } = await checkAnew(jobId, text);
    // A job that is half done may fail a check for the rows that it has written itself.
    return refusal ? [...(hasPlan ? [] : [refusal]), ...planned] : risks;
  }

  /** @param {Job} job */
  async function askToResume(job) {
    const risks = await risksOfResuming(job, await loadText());
    if (risks.length === 0) return resume(ASSUME.nothing)();
    const text = [t("Resume this job? Of the following, it does what it has not done yet."), ...risks].join("\n");
    confirmation.ask({ text, yes: t("Resume"), act: resume(ASSUME.nothing) });
  }

  /**
   * Only a person who has looked at the target can settle a task whose outcome is unknown.
   * @param {string} tasks
   */
  function verdicts(tasks) {
    /** @type {(id: string, yes: string, text: string, assume: number) => import("../dom.js").Child} */
    const verdict = (id, yes, text, assume) =>
      button({ id, onclick: () => confirmation.ask({ text, yes, act: resume(assume) }) }, yes);
    const skip = t(
      "Drover will take {0} as done, and resume. Any of its rows that the target lacks stay missing.",
      tasks,
    );
    const repeat = t(
      "Drover will do {0} again, and resume. Any of its rows that the target has are then there twice.",
      tasks,
    );
    const choices = [
      verdict("assume-committed", t("It took effect: skip it"), skip, ASSUME.committed),
      verdict("assume-aborted", t("It left nothing: run it again"), repeat, ASSUME.aborted),
    ];
    return h(
      "div",
      { id: "unknown" },
      notice("warning", t("Look in the target for the rows of {0}.", tasks), ...choices),
    );
  }

  return {
    /**
     * @param {Job} job
     * @param {string} unknownTasks
     */
    buttons(job, unknownTasks) {
      if (session.isReadOnly) return [];
      if (confirmation.busy) return [button({ disabled: true }, icon("busy"), t("Please wait"))];
      if (!job.endedAt) return [button({ id: "cancel", onclick: () => askToCancel(job) }, t("Cancel job"))];
      const props = { id: "resume", class: "primary", onclick: () => confirmation.run(() => askToResume(job)) };
      return [
        button({ id: "rerun", onclick: () => confirmation.run(() => askToRerun(job)) }, t("Run again")),
        job.state !== "JOB_STATE_SUCCEEDED" && !job.hasExpired && !unknownTasks && button(props, t("Resume")),
      ];
    },

    /**
     * @param {Job} job
     * @param {string} unknownTasks
     */
    questions(job, unknownTasks) {
      const mayJudge = !session.isReadOnly && job.endedAt !== null && !confirmation.question && !confirmation.busy;
      return [confirmation.view(), mayJudge && unknownTasks && verdicts(unknownTasks)];
    },
  };
}

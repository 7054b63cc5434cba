// Cancelling, resuming and running again.

/** @import {Job} from "../messages.js" */
import { call, newRequestId, session } from "../api.js";
import { Confirmation } from "../confirm.js";
import { t } from "../language.js";
import { button, icon, notice } from "../parts.js";

const ASSUME = { nothing: 0, committed: 1, aborted: 2 };

/**
 * @param {string} jobId
 * @param {(job: Job) => void} changed
 */
export function jobControls(jobId, changed) {
  const confirmation = new Confirmation();
  // One for all tries, since a reply may be lost.
  const requestId = newRequestId();

  /** @param {number} assume */
  const resume = (assume) => () => call("ResumeJob", { jobId, assume }).then(changed);

  function askToCancel() {
    confirmation.ask({
      text: t("Cancel this job? The splits that are committed stay in the target."),
      yes: t("Cancel job"),
      no: t("Keep running"),
      act: () => call("CancelJob", { jobId }).then(changed),
    });
  }

  /** @param {Job} job */
  function askToRerun({ writes }) {
    confirmation.ask({
      text: t(
        "Run this job again from the start, into {0}? Its SQL runs again, and a job that appends adds its rows a second time.",
        writes.join(", ") || "–",
      ),
      yes: t("Run again"),
      act: async () => (location.hash = `#/jobs/${(await call("RerunJob", { jobId, requestId })).jobId}`),
    });
  }

  /** Only a person who has looked at the target can settle a task whose outcome is unknown. */
  function verdicts() {
    /** @type {(yes: string, text: string, assume: number) => import("../dom.js").Child} */
    const verdict = (yes, text, assume) =>
      button({ onclick: () => confirmation.ask({ text, yes, act: resume(assume) }) }, yes);
    return [
      verdict(
        t("It took effect: skip it"),
        t("Drover will take this work as done. Any of its rows that are not in the target stay missing."),
        ASSUME.committed,
      ),
      confirmation.error.includes("--assume aborted") &&
        verdict(
          t("It left nothing: run it again"),
          t("Drover will do this work again. Any of its rows that are in the target are then there twice."),
          ASSUME.aborted,
        ),
    ];
  }

  return {
    /** @param {Job} job */
    buttons(job) {
      if (session.isReadOnly) return [];
      if (confirmation.busy) return [button({ disabled: true }, icon("busy"), t("Please wait"))];
      if (!job.endedAt) return [button({ id: "cancel", onclick: askToCancel }, t("Cancel job"))];
      const props = { id: "resume", class: "primary", onclick: () => confirmation.run(resume(ASSUME.nothing)) };
      return [
        button({ id: "rerun", onclick: () => askToRerun(job) }, t("Run again")),
        job.state !== "JOB_STATE_SUCCEEDED" && !job.hasExpired && button(props, t("Resume")),
      ];
    },

    question() {
      const { error } = confirmation;
      return error.includes("--assume") ? notice("bad", error, ...verdicts()) : confirmation.view();
    },
  };
}

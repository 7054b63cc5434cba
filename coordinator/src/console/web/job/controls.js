// Cancelling and resuming.

/** @import {Job} from "../messages.js" */
import { call, messageOf } from "../api.js";
import { t } from "../language.js";
import { button, icon, notice } from "../parts.js";

const ASSUME = { nothing: 0, committed: 1, aborted: 2 };

/**
 * @param {string} jobId
 * @param {(job: Job) => void} changed
 */
export function jobControls(jobId, changed) {
  let [isConfirming, busy, error] = [false, false, ""];

  /** @param {Promise<Job>} reply */
  async function follow(reply) {
    [isConfirming, busy, error] = [false, true, ""];
    await reply.then(changed, (refusal) => (error = messageOf(refusal)));
    busy = false;
  }

  /** @param {number} assume */
  const resume = (assume) => () => follow(call("ResumeJob", { jobId, assume }));

  return {
    /** @param {Job} job */
    button({ state, endedAt }) {
      if (busy) return button({ disabled: true }, icon("busy"), t("Please wait"));
      if (!endedAt) return button({ id: "cancel", onclick: () => (isConfirming = true) }, t("Cancel job"));
      const props = { id: "resume", class: "primary", onclick: resume(ASSUME.nothing) };
      return state !== "JOB_STATE_SUCCEEDED" && button(props, t("Resume"));
    },

    /** @param {Job} job */
    question(job) {
      if (isConfirming && !job.endedAt) {
        const cancel = () => follow(call("CancelJob", { jobId }));
        return notice(
          "warning",
          t("Cancel this job? The splits that are committed stay in the target."),
          button({ key: "keep", autofocus: true, onclick: () => (isConfirming = false) }, t("Keep running")),
          button({ id: "confirm-cancel", class: "danger", onclick: cancel }, t("Cancel job")),
        );
      }
      // Only a person who has looked at the target can settle a task whose outcome is unknown.
      const needsVerdict = error.includes("--assume");
      return notice(
        "bad",
        error,
        needsVerdict && button({ onclick: resume(ASSUME.committed) }, t("It took effect: skip it")),
        needsVerdict && button({ onclick: resume(ASSUME.aborted) }, t("It left nothing: run it again")),
      );
    },
  };
}

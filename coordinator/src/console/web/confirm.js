// Asks before anything that can skip, double or destroy rows, and says what it will do.

import { messageOf, Outage, session } from "./api.js";
import { h } from "./dom.js";
import { t } from "./language.js";
import { button, notice } from "./parts.js";

/** @typedef {{text: string, yes: string, no?: string, act: () => Promise<unknown>}} Question */

export class Confirmation {
  /** @type {Question | null} */
  question = null;
  busy = false;
  error = "";
  /** When the error came, if it was for want of an answer. */
  #outageAt = Infinity;

  /** @param {Question | null} question */
  ask(question) {
    [this.question, this.error] = [question, ""];
  }

  /**
   * For what needs no question.
   * @param {() => Promise<unknown>} act
   */
  async run(act) {
    [this.question, this.busy, this.error] = [null, true, ""];
    await act().catch((refusal) => {
      [this.error, this.#outageAt] = [messageOf(refusal), refusal instanceof Outage ? Date.now() : Infinity];
    });
    this.busy = false;
  }

  view() {
    const { question } = this;
    if (!question && this.error && session.answeredAt > this.#outageAt) {
      return notice("neutral", t("The coordinator answers again. Look whether your last action took effect."));
    }
    if (!question) return notice("bad", this.error);
    /** @param {KeyboardEvent} event */
    const onkeydown = (event) => event.key === "Escape" && this.ask(null);
    const no = button({ autofocus: true, onclick: () => this.ask(null) }, question.no ?? t("Go back"));
    const yes = button({ id: "confirm", class: "danger", onclick: () => this.run(question.act) }, question.yes);
    return h("div", { key: question.text, id: "question", onkeydown }, notice("warning", question.text, no, yes));
  }
}

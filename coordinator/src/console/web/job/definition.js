// A job's text, from which another can be made.

/** @import {Calls} from "../messages.js" */
import { call, messageOf, Outage, session } from "../api.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import { button, card, notice } from "../parts.js";
import { editCopy } from "../wizard/page.js";

/** @param {string} jobId */
export function definition(jobId) {
  /** @type {Calls["GetJobText"][1] | null} */
  let source = null;
  let error = "";

  /** Gives the text, or nothing if it was not kept. */
  async function load() {
    try {
      if (!source && !error && !session.isReadOnly) source = await call("GetJobText", { jobId });
    } catch (refusal) {
      if (refusal instanceof Outage) throw refusal;
      error = messageOf(refusal);
    }
    return source?.text ?? "";
  }

  /** @param {import("../messages.js").Job} job */
  function view({ name, schedule }) {
    if (!source) return notice("neutral", error);
    const { text, params } = source;
    const given = Object.entries(params).map(([name, value]) => `${name}=${value}`);
    const edit = button(
      { id: "edit-copy", onclick: () => editCopy(name, text, given.length > 0 || schedule !== "") },
      t("Edit a copy"),
    );
    return card(
      { title: t("Job file"), id: "definition", tools: [edit] },
      given.length > 0 && h("p", { class: "muted" }, given.join(" · ")),
      h("pre", { class: "code", tabindex: 0 }, text),
    );
  }

  return { load, view };
}

// A job's text, from which another can be made.

import { Lookup, session } from "../api.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import { button, card, notice } from "../parts.js";
import { editCopy } from "../wizard/page.js";

/** @param {string} jobId */
export function definition(jobId) {
  const source = new Lookup("GetJobText");

  async function refresh() {
    if (!source.value && !source.error && !session.isReadOnly) await source.load({ jobId });
  }

  /** @param {string} name */
  function view(name) {
    const { value, error } = source;
    if (!value) return notice("neutral", error);
    const params = Object.entries(value.params).map(([name, value]) => `${name}=${value}`);
    const edit = button({ id: "edit-copy", onclick: () => editCopy(name, value.text) }, t("Edit a copy"));
    return card(
      { title: t("Job file"), id: "definition", tools: [edit] },
      params.length > 0 && h("p", { class: "muted" }, params.join(" · ")),
      h("pre", { class: "code", tabindex: 0 }, value.text),
    );
  }

  return { refresh, view };
}

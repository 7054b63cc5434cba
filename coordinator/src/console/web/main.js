// The frame around every page: navigation, signing in, and keeping the page up to date.

/** @import {Child} from "./dom.js" */
import { call, messageOf, Outage, session } from "./api.js";
import { h, mount, redraw } from "./dom.js";
import { jobPage } from "./job/page.js";
import { jobsPage } from "./jobs.js";
import { clock, language, switchLanguage, t } from "./language.js";
import { button, field, icon, input, notice } from "./parts.js";
import { schedulesPage } from "./schedules.js";
import { wizardPage } from "./wizard/page.js";
import { workersPage } from "./workers.js";

/**
 * @typedef {object} Page
 * @property {string} section
 * @property {() => string} title
 * @property {() => Promise<void>} refresh
 * @property {() => boolean} [isComplete] Whether there is nothing more to load.
 * @property {() => Child[]} view
 */

const REFRESH_MILLIS = 1000;
/** A page that has waited this long for an answer says so. */
const STALE_MILLIS = 4000;
const THEME = "drover.theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

const newVisit = () => ({
  page: route(),
  hash: location.hash,
  error: "",
  isCutOff: false,
  askedAt: 0,
  answeredAt: Date.now(),
});
let visit = newVisit();
const signIn = { token: "", error: "" };

/** @returns {Page} */
function route() {
  const [, section, id] = location.hash.split("/");
  if (section === "jobs" && id) return jobPage(id);
  if (section === "workers") return workersPage();
  if (section === "schedules") return schedulesPage();
  if (section === "new") return wizardPage(id ?? "");
  return jobsPage();
}

async function refresh() {
  const current = visit;
  if (current.askedAt) return redraw();
  if (session.needsToken || document.hidden || current.page.isComplete?.()) return;
  current.askedAt = Date.now();
  try {
    session.isReadOnly ??= (await call("GetAccess", {})).isReadOnly;
    await current.page.refresh();
    [current.error, current.isCutOff, current.answeredAt] = ["", false, Date.now()];
  } catch (error) {
    [current.error, current.isCutOff] = [messageOf(error), error instanceof Outage];
  }
  current.askedAt = 0;
  redraw();
}

function staleness() {
  const { askedAt, answeredAt } = visit;
  const isStale = visit.isCutOff || (askedAt > 0 && Date.now() - askedAt > STALE_MILLIS);
  return isStale
    ? t("The coordinator does not answer. This page shows how things stood at {0}.", clock(answeredAt))
    : "";
}

async function submitToken() {
  // Anything else could not be sent in a header.
  session.token = /^[ -~]*$/.test(signIn.token) ? signIn.token.trim() : "";
  try {
    session.isReadOnly = (await call("GetAccess", {})).isReadOnly;
    Object.assign(signIn, { token: "", error: "" });
    session.needsToken = false;
    visit.error = "";
    await refresh();
  } catch (error) {
    signIn.error = messageOf(error);
    session.token = "";
  }
}

function signOut() {
  session.token = "";
  location.reload();
}

function signInForm() {
  const token = input(signIn, "token", { id: "token", type: "password", required: true, autofocus: true });
  return h(
    "form",
    { class: "card sign-in", onsubmit: submitToken },
    h("h1", {}, t("Sign in")),
    field(t("Token"), token, t("The coordinator's DROVER_TOKEN. It is kept until you close this tab.")),
    notice("bad", signIn.error),
    button({ type: "submit", class: "primary" }, t("Sign in")),
  );
}

const isDark = () => (localStorage.getItem(THEME) ?? (prefersDark.matches ? "dark" : "light")) === "dark";

function topBar() {
  /** @type {(section: string, text: string) => Child} */
  const link = (section, text) =>
    h("a", { href: `#/${section}`, "aria-current": visit.page.section === section ? "page" : null }, text);
  const switchTheme = () => localStorage.setItem(THEME, isDark() ? "light" : "dark");
  const themeLabel = isDark() ? t("Light theme") : t("Dark theme");
  const links = [link("jobs", t("Jobs")), link("schedules", t("Schedules")), link("workers", t("Workers"))];
  if (!session.isReadOnly) links.push(link("new", t("New job")));
  return h(
    "header",
    { class: "top" },
    h("a", { class: "brand", href: "#/jobs" }, h("img", { src: "console/logo.svg", alt: "" }), "Drover"),
    h("nav", {}, !session.needsToken && links),
    button({ id: "language", class: "quiet", onclick: switchLanguage }, language === "en" ? "中文" : "English"),
    button(
      { id: "theme", class: "quiet", onclick: switchTheme, "aria-label": themeLabel, title: themeLabel },
      icon(isDark() ? "sun" : "moon"),
    ),
    session.token && !session.needsToken && button({ class: "quiet", onclick: signOut }, t("Sign out")),
  );
}

mount(() => {
  document.documentElement.lang = language;
  document.documentElement.style.colorScheme = isDark() ? "dark" : "light";
  document.title = `${visit.page.title()} · Drover`;
  const contents = session.needsToken
    ? [signInForm()]
    : [notice("bad", visit.error), notice("warning", staleness()), ...visit.page.view()];
  return [topBar(), h("main", { key: visit.hash }, contents)];
});

addEventListener("hashchange", async () => {
  visit = newVisit();
  redraw();
  scrollTo(0, 0);
  await refresh();
  // The link that was followed may be gone, and the keyboard needs a place to go on from.
  if (document.activeElement === document.body) document.querySelector("h1")?.focus({ preventScroll: true });
});
prefersDark.addEventListener("change", redraw);
document.addEventListener("visibilitychange", refresh);
setInterval(refresh, REFRESH_MILLIS);
refresh();

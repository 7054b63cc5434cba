// Words, numbers and times in the user's language.

import { CHINESE } from "./chinese.js";
import { WIZARD_CHINESE } from "./wizard/chinese.js";

const TRANSLATIONS = { ...WIZARD_CHINESE, ...CHINESE };

/** @typedef {keyof typeof TRANSLATIONS} Phrase */

/** @type {Intl.DateTimeFormatOptions} */
const MOMENT = { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" };
const LANGUAGE = "drover.language";

export let language = (localStorage.getItem(LANGUAGE) ?? navigator.language).startsWith("zh") ? "zh-CN" : "en";
let formats = formatsOf(language);

export function switchLanguage() {
  language = language === "en" ? "zh-CN" : "en";
  formats = formatsOf(language);
  localStorage.setItem(LANGUAGE, language);
}

/** @param {string} locale */
function formatsOf(locale) {
  return {
    whole: new Intl.NumberFormat(locale, { maximumFractionDigits: 0 }),
    short: new Intl.NumberFormat(locale, { notation: "compact", maximumSignificantDigits: 3 }),
    moment: new Intl.DateTimeFormat(locale, MOMENT),
    clock: new Intl.DateTimeFormat(locale, { timeStyle: "medium", hourCycle: "h23" }),
  };
}

/**
 * A phrase is its own English. Its type admits only those that have a translation.
 * @param {Phrase} phrase
 * @param {...string} values for `{0}`, `{1}` and so on
 */
export function t(phrase, ...values) {
  return (language === "en" ? phrase : TRANSLATIONS[phrase]).replace(/\{(\d)\}/g, (_, place) => values[place]);
}

/** @param {number} number */
export const whole = (number) => formats.whole.format(number);
/** @param {number} number */
export const short = (number) => formats.short.format(Math.round(number));
/** @param {string | null} time */
export const moment = (time) => (time ? formats.moment.format(new Date(time)) : "–");
/**
 * @param {string | null} time
 * @param {string} timeZone
 */
export function momentIn(time, timeZone) {
  try {
    return time ? new Date(time).toLocaleString(language, { ...MOMENT, timeZone }) : "–";
  } catch {
    // The browser knows no such zone.
    return time ?? "–";
  }
}
/** @param {number} millis */
export const clock = (millis) => formats.clock.format(millis);
/** @param {number} fraction */
export const percent = (fraction) => `${Math.floor(fraction * 100)}%`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  const rounded = Math.round(seconds);
  if (seconds < 0.95) return t("{0} s", seconds.toFixed(1));
  if (rounded < 60) return t("{0} s", String(rounded));
  if (rounded < 3600) return t("{0} min {1} s", String(Math.floor(rounded / 60)), String(rounded % 60));
  return t("{0} h {1} min", whole(Math.floor(rounded / 3600)), String(Math.floor(rounded / 60) % 60));
}

// These functions read the numbers and lists that people type. A mistake is a Refusal that blames its control.

import { Refusal } from "./api.js";

/** @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Control */

const LONGEST_RANGE = 1000;

/**
 * @param {Control} control
 * @param {string} problem
 */
export function mistakeIn(control, problem) {
  return new Refusal(`${control.ariaLabel ?? control.labels?.[0]?.firstChild?.textContent}: ${problem}`, control);
}

/**
 * @param {Control} control
 * @param {string} text
 */
export function numberIn(control, text = control.value) {
  if (text.trim() !== "" && Number.isFinite(Number(text))) return Number(text);
  throw mistakeIn(control, `“${text.trim()}” is not a number. Write it as in 0.8.`);
}

/**
 * A number that is too long for JavaScript, such as a seed, stays text, which the server takes too.
 * @param {Control} control
 * @param {string} text
 */
export function integerIn(control, text = control.value) {
  if (!/^[-+]?\d+$/.test(text.trim())) throw mistakeIn(control, `“${text.trim()}” is not a whole number.`);
  return Number.isSafeInteger(Number(text)) ? Number(text) : BigInt(text).toString();
}

/** @param {string} text */
export function wordsIn(text) {
  return text.split(/[\s,;]+/).filter(Boolean);
}

/** @param {string} text */
export function linesIn(text) {
  return text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
}

/**
 * @param {Control} control
 * @param {string} text
 */
export function numbersIn(control, text = control.value) {
  return wordsIn(text).map((word) => numberIn(control, word));
}

/**
 * A word such as 4-7 stands for each number from the first to the last.
 * @param {Control} control
 * @param {string} text
 */
export function integersIn(control, text = control.value) {
  return wordsIn(text).flatMap((word) => {
    const [first, last] = /^(\d+)[-–](\d+)$/.exec(word)?.slice(1).map(Number) ?? [];
    if (first === undefined) return [integerIn(control, word)];
    if (last < first || last - first >= LONGEST_RANGE) {
      throw mistakeIn(control, `the range “${word}” must go up, and have at most ${LONGEST_RANGE} numbers.`);
    }
    return Array.from({ length: last - first + 1 }, (_, index) => first + index);
  });
}

/**
 * This gives a value as a person would type it.
 * @param {unknown} value
 */
export function textOf(value, separator = ", ") {
  return Array.isArray(value) ? value.join(separator) : String(value ?? "");
}

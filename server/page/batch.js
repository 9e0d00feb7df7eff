// BatchPanel turns one job into several takes: by seeds, by prompts, and by sweeps of a setting or a LoRA's strength.

/** @import { Row } from "./api.js" */
import { Refusal } from "./api.js";
import { button, find, make, onClick, reportEdit, setText } from "./dom.js";
import { integerIn, integersIn, linesIn, mistakeIn, numbersIn } from "./typed.js";

/**
 * @typedef {Pick<Row, "name" | "label" | "group" | "kind" | "choices">} Target What a sweep can vary.
 * @typedef {{count?: string, prompts?: string, sweeps?: {name: string, text: string}[]}} TypedBatch
 */

/** @type {Partial<Record<Row["kind"], string>>} This has each kind that can be swept, and how its values are typed. */
const HINTS = {
  integer: "Values, such as 10, 20, 30",
  number: "Values, such as 0.5, 1, 1.5",
  text: "One value on each line",
  integers: "One list on each line",
  numbers: "One list on each line",
  choice: "",
  boolean: "",
};

class Sweep {
  /** @type {Target[]} */
  targets = [];
  select = make("select", { ariaLabel: "What to sweep" });
  text = make("textarea", { ariaLabel: "Values to sweep", rows: 1, spellcheck: false });
  boxes = make("div", { className: "choices" });

  /** @param {(sweep: Sweep) => void} onRemove */
  constructor(onRemove) {
    const remove = button("×", "icon", () => onRemove(this), "Remove this sweep");
    this.element = make("li", { className: "sweep" }, this.select, remove, this.text, this.boxes);
    this.select.addEventListener("input", () => this.show(this.select.value, ""));
    // The text holds the values of every kind, so the boxes only edit it.
    this.boxes.addEventListener("input", () => {
      const ticked = [...this.boxes.querySelectorAll("input")].filter((box) => box.checked);
      this.text.value = ticked.map((box) => box.value).join("\n");
    });
  }

  get target() {
    return this.targets.find(({ name }) => name === this.select.value);
  }

  /** @param {Target[]} targets */
  offer(targets) {
    const chosen = this.select.value;
    this.targets = targets;
    const groups = [...new Set(targets.map(({ group }) => group))].map((label) => {
      const members = targets.filter(({ group }) => group === label);
      return make("optgroup", { label }, ...members.map((target) => new Option(target.label, target.name)));
    });
    this.select.replaceChildren(new Option("Choose what to sweep", ""), ...groups);
    this.show(chosen, this.text.value);
  }

  /**
   * @param {string} name
   * @param {string} text
   */
  show(name, text) {
    this.select.value = this.targets.some((target) => target.name === name) ? name : "";
    const { target } = this;
    const choices = target?.kind === "boolean" ? ["off", "on"] : (target?.choices ?? []);
    this.text.value = text;
    this.text.hidden = !target || choices.length > 0;
    this.text.placeholder = (target && HINTS[target.kind]) ?? "";
    const boxes = choices.map((value) =>
      make("input", { type: "checkbox", value, checked: linesIn(text).includes(value) }),
    );
    this.boxes.replaceChildren(...boxes.map((box) => make("label", {}, box, ` ${box.value}`)));
  }

  get control() {
    return this.text.hidden ? this.select : this.text;
  }

  /** @returns {unknown[]} */
  values() {
    const lines = linesIn(this.text.value);
    const kind = this.target?.kind;
    if (kind === "integer") return integersIn(this.text);
    if (kind === "number") return numbersIn(this.text);
    if (kind === "integers") return lines.map((line) => integersIn(this.text, line));
    if (kind === "numbers") return lines.map((line) => numbersIn(this.text, line));
    return kind === "boolean" ? lines.map((line) => line === "on") : lines;
  }
}

export class BatchPanel {
  /** @type {Sweep[]} */
  sweeps = [];
  /** @type {string[]} */
  loras = [];
  count = find("#batch_count", HTMLInputElement);
  prompts = find("#prompts", HTMLTextAreaElement);
  list = find("#sweeps", HTMLElement);

  /** @param {Row[]} rows */
  constructor(rows) {
    this.rows = rows.filter(({ name, kind }) => kind in HINTS && name !== "prompt");
    onClick("#sweep-add", () => this.add().select.focus());
  }

  /** @returns {Target[]} */
  targets() {
    /** @type {Target[]} */
    const loras = this.loras.map((name) => ({
      name: `lora:${name}`,
      label: `Strength of ${name}`,
      group: "LoRAs",
      kind: "number",
    }));
    return [...loras, ...this.rows];
  }

  /** @param {string[]} names of the job's LoRAs */
  offerLoras(names) {
    const loras = [...new Set(names)];
    if (JSON.stringify(loras) === JSON.stringify(this.loras)) return;
    this.loras = loras;
    for (const sweep of this.sweeps) sweep.offer(this.targets());
  }

  add() {
    const sweep = new Sweep((doomed) => {
      this.sweeps = this.sweeps.filter((other) => other !== doomed);
      doomed.element.remove();
      find("#sweep-add", HTMLElement).focus();
      reportEdit(this.list);
    });
    sweep.offer(this.targets());
    this.sweeps.push(sweep);
    this.list.append(sweep.element);
    return sweep;
  }

  /** @param {TypedBatch} batch */
  show({ count = "", prompts = "", sweeps = [] }) {
    this.count.value = count;
    this.prompts.value = prompts;
    this.sweeps = [];
    this.list.replaceChildren();
    for (const { name, text } of sweeps) this.add().show(name, text);
  }

  /** @returns {TypedBatch} */
  typed() {
    const sweeps = this.sweeps.map(({ select, text }) => ({ name: select.value, text: text.value }));
    return { count: this.count.value, prompts: this.prompts.value, sweeps };
  }

  /** @param {unknown} prompt of the first take, if there is one */
  value(prompt) {
    /** @type {Record<string, unknown[]>} */
    const sweep = {};
    for (const each of this.sweeps) {
      if (!each.target) continue;
      const { name, label } = each.target;
      if (name in sweep) throw new Refusal(`${label} is swept twice. Remove one of the sweeps.`, each.select);
      sweep[name] = each.values();
      if (sweep[name].length === 0) throw new Refusal(`The sweep of ${label} has no values. Give some.`, each.control);
    }
    const more = linesIn(this.prompts.value);
    const count = this.count.value.trim() ? Number(integerIn(this.count)) : 1;
    if (count < 1) throw mistakeIn(this.count, "there must be at least one.");
    return {
      batch_count: count > 1 ? count : undefined,
      prompts: more.length > 0 ? [...(prompt ? [prompt] : []), ...more] : undefined,
      sweep: Object.keys(sweep).length > 0 ? sweep : undefined,
    };
  }

  /**
   * This shows the number of takes on the folded panel and on the button, once what is typed makes sense.
   * @param {unknown} prompt
   */
  countTakes(prompt) {
    let takes = 1;
    try {
      const { batch_count = 1, prompts = [prompt], sweep = {} } = this.value(prompt);
      takes = Object.values(sweep).reduce((product, values) => product * values.length, batch_count * prompts.length);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
    }
    setText("#batch .badge", takes > 1 ? `${takes} takes` : "");
    setText("#generate", takes > 1 ? `Generate ${takes} takes` : "Generate");
  }

  /** @param {string} name of a job's field, which a sweep may have given */
  controlFor(name) {
    if (name === "batch_count") return this.count;
    if (name === "prompts") return this.prompts;
    return this.sweeps.find(({ target }) => target && (name === "sweep" || name === target.name))?.control;
  }
}

// Each class here is the control for one kind of row in the table of settings.

/** @import { Row } from "./api.js" */
import { button, make, reportEdit } from "./dom.js";
import { integerIn, integersIn, numberIn, numbersIn, textOf } from "./typed.js";

/**
 * @typedef {object} Field
 * @property {Row} row
 * @property {HTMLElement} element
 * @property {HTMLElement} control takes the focus, and the mark of an error
 * @property {(value: unknown) => void} show takes a job's value, or what `typed` gave, and shows the row's default anew
 * @property {() => unknown} typed gives what it holds, mistakes included, or undefined if it is blank
 * @property {() => unknown} value gives a job's value, or undefined if it is blank
 */

/**
 * This puts a row's label and help around its control.
 * @param {Row} row
 * @param {HTMLElement} control
 * @param {string} className
 * @param {HTMLElement[]} body which holds the control
 */
export function labelled(row, control, className, body = [control]) {
  control.id = row.name;
  control.setAttribute("aria-describedby", `${row.name}-help`);
  const label = make("label", { htmlFor: row.name, title: row.help }, row.label);
  const repeatsLabel = row.help.toLowerCase().replace(/^the /, "") === row.label.toLowerCase();
  const help = make("p", { id: `${row.name}-help`, className: "help", hidden: repeatsLabel }, row.help);
  return make("div", { className: `field ${className}` }, label, ...body, help);
}

/** @implements {Field} */
export class TextField {
  /**
   * @param {Row} row
   * @param {HTMLInputElement | HTMLTextAreaElement} control
   */
  constructor(row, control = make("input", { spellcheck: false })) {
    this.row = row;
    this.control = control;
    // A phone's number pad has no minus sign.
    if (row.kind === "integer") control.inputMode = "numeric";
    if (row.kind === "number" && (row.min ?? -1) >= 0) control.inputMode = "decimal";
    const isLong = control instanceof HTMLTextAreaElement || row.kind === "integers" || row.kind === "numbers";
    this.element = labelled(row, control, isLong ? "" : "beside");
  }

  /** @param {unknown} value */
  show(value) {
    this.control.value = textOf(value);
    this.control.placeholder = textOf(this.row.default);
  }

  typed() {
    return this.control.value.trim() === "" ? undefined : this.control.value;
  }

  value() {
    const text = this.typed();
    if (!text) return text;
    if (this.row.kind === "integer") return integerIn(this.control);
    if (this.row.kind === "number") return numberIn(this.control);
    if (this.row.kind === "integers") return integersIn(this.control);
    return this.row.kind === "numbers" ? numbersIn(this.control) : text;
  }
}

/** A blank negative prompt is the model's own, so a box stands for an empty one. */
export class NegativePromptField extends TextField {
  none = make("input", { id: "no-negative", type: "checkbox", ariaLabel: "No negative prompt" });

  /** @param {Row} row */
  constructor(row) {
    super(row, make("textarea", { rows: 1 }));
    this.control.after(make("label", { className: "aside" }, this.none, " None"));
    this.control.addEventListener("input", () => (this.none.checked = false));
    this.none.addEventListener("input", () => (this.control.value = ""));
  }

  /** @param {unknown} value */
  show(value) {
    super.show(value);
    this.none.checked = value === "";
  }

  typed() {
    return this.none.checked ? "" : super.typed();
  }
}

/** @implements {Field} */
class ChoiceField {
  /** @param {Row} row */
  constructor(row) {
    this.row = row;
    const usual = new Option("", "");
    this.control = make("select", {}, usual, ...(row.choices ?? []).map((choice) => new Option(choice, choice)));
    this.element = labelled(row, this.control, "beside");
  }

  /** @param {unknown} value */
  show(value) {
    const text = textOf(value);
    // A preset may use another name for a choice, which the server knows.
    if (![...this.control.options].some((option) => option.value === text)) this.control.add(new Option(text, text));
    this.control.value = text;
    this.control.options[0].text = this.row.default ? `${this.row.default} (default)` : "default";
  }

  typed() {
    return this.control.value || undefined;
  }

  value() {
    return this.typed();
  }
}

/** @implements {Field} */
class SwitchField {
  control = make("input", { type: "checkbox", role: "switch" });

  /** @param {Row} row */
  constructor(row) {
    this.row = row;
    this.element = labelled(row, this.control, "beside");
  }

  /** @param {unknown} value */
  show(value) {
    this.control.checked = (value ?? this.row.default) === true;
  }

  typed() {
    return this.control.checked === (this.row.default === true) ? undefined : this.control.checked;
  }

  value() {
    return this.typed();
  }
}

/** @implements {Field} */
class PromptChangesField {
  /** @type {{frame: HTMLInputElement, prompt: HTMLTextAreaElement}[]} */
  changes = [];
  list = make("ul");
  control = button("Add a change of prompt", "add", () => this.add("", "").focus(), "Add a change of prompt");

  /** @param {Row} row */
  constructor(row) {
    this.row = row;
    this.element = labelled(row, this.control, "", [this.list, this.control]);
  }

  /**
   * @param {unknown} frame
   * @param {unknown} prompt
   */
  add(frame, prompt) {
    const change = {
      frame: make("input", { ariaLabel: "From frame", placeholder: "frame", inputMode: "numeric" }),
      prompt: make("textarea", { ariaLabel: "Prompt from that frame", placeholder: "prompt", rows: 1 }),
    };
    change.frame.value = textOf(frame);
    change.prompt.value = textOf(prompt);
    const remove = () => {
      this.changes = this.changes.filter((other) => other !== change);
      item.remove();
      this.control.focus();
      reportEdit(this.list);
    };
    const cross = button("×", "icon", remove, "Remove this change of prompt");
    const item = make("li", { className: "prompt-change" }, change.frame, change.prompt, cross);
    this.changes.push(change);
    this.list.append(item);
    return change.frame;
  }

  /** @param {unknown} value */
  show(value) {
    this.changes = [];
    this.list.replaceChildren();
    for (const { frame, prompt } of Array.isArray(value) ? value : []) this.add(frame, prompt);
  }

  filled() {
    const changes = this.changes.filter(({ frame, prompt }) => frame.value || prompt.value);
    return changes.length > 0 ? changes : undefined;
  }

  typed() {
    return this.filled()?.map(({ frame, prompt }) => ({ frame: frame.value, prompt: prompt.value }));
  }

  value() {
    return this.filled()?.map(({ frame, prompt }) => ({ frame: integerIn(frame), prompt: prompt.value }));
  }
}

/**
 * @param {Row} row of any kind that is not uploaded
 * @returns {Field}
 */
export function fieldFor(row) {
  if (row.name === "prompt") return new TextField(row, make("textarea", { rows: 3 }));
  if (row.name === "negative_prompt") return new NegativePromptField(row);
  if (row.kind === "choice") return new ChoiceField(row);
  if (row.kind === "boolean") return new SwitchField(row);
  return row.kind === "prompt_changes" ? new PromptChangesField(row) : new TextField(row);
}

// LoraPanel holds the LoRAs that the job uses, in the order that they are applied.

/** @import { ListedLora, Table } from "./api.js" */
import { call } from "./api.js";
import { button, find, make, reportEdit } from "./dom.js";
import { LoraSearch, misfitText } from "./lora_search.js";
import { integerIn, integersIn, numberIn, textOf, wordsIn } from "./typed.js";

/** @typedef {{name: string} & Record<string, unknown>} LoraUse A job's LoRA, or what was typed for one. */

/**
 * @param {string} ariaLabel
 * @param {string[][]} options each with a text and a value
 */
function selectOf(ariaLabel, ...options) {
  return make("select", { ariaLabel }, ...options.map(([text, value]) => new Option(text, value)));
}

/**
 * @param {LoraUse} one
 * @param {LoraUse} other
 */
export function isSameUse(one, other) {
  return ["name", "experts", "stage", "from_frame"].every((key) => one[key] === other[key]);
}

class LoraRow {
  warning = make("p", { className: "misfit" });

  /**
   * @param {LoraUse} lora
   * @param {Table} table
   * @param {(row: LoraRow) => void} onRemove
   */
  constructor(lora, table, onRemove) {
    const { name } = lora;
    this.name = name;
    this.controls = {
      strength: make("input", { ariaLabel: `Strength of ${name}`, title: "A number, or one for each step: 1/0.8/0.5" }),
      experts: selectOf(
        `Expert of ${name}`,
        ["Both experts", ""],
        ["High noise", "high_noise"],
        ["Low noise", "low_noise"],
      ),
      stage: selectOf(`Stage of ${name}`, ["Both stages", ""], ["Stage 1", "1"], ["Stage 2", "2"]),
      blocks: make("input", { ariaLabel: `Blocks of ${name}`, placeholder: "all, or 0-9" }),
      layers: make("input", { ariaLabel: `Layers of ${name}`, placeholder: "all, or attn1", spellcheck: false }),
      from_frame: make("input", { ariaLabel: `First frame of ${name}`, placeholder: "0", inputMode: "numeric" }),
    };
    const { strength, experts, stage, blocks, layers, from_frame } = this.controls;
    for (const [key, control] of Object.entries(this.controls)) control.value = textOf(lora[key]);
    strength.value = textOf(lora.strength ?? 1, "/");
    if (table.experts < 2 || experts.selectedIndex < 0) experts.value = "";
    if (table.stages < 2) stage.value = "";

    // The slider is for the pointer. The keyboard has the typed strength, which the slider never rounds.
    const slider = make("input", { type: "range", min: "-1", max: "2", step: "0.05", tabIndex: -1 });
    slider.ariaLabel = `Slider for ${name}`;
    const follow = () => (slider.value = String(Number.parseFloat(strength.value) || 0));
    follow();
    strength.addEventListener("input", follow);
    slider.addEventListener("input", () => (strength.value = slider.value));

    const parts = make("div", { className: "options" });
    if (table.experts > 1) parts.append(experts);
    if (table.stages > 1) parts.append(stage);
    const limits = make("div", { className: "options limits" });
    limits.append(make("label", {}, "Blocks", blocks), make("label", {}, "Layers", layers));
    const changesByFrame = table.data.some(({ kind }) => kind === "prompt_changes");
    if (changesByFrame || from_frame.value) limits.append(make("label", {}, "From frame", from_frame));

    /** @param {boolean} isOpen */
    const unfold = (isOpen) => {
      // Limits that are in force can't be hidden.
      limits.hidden = !isOpen && !(blocks.value || layers.value || from_frame.value);
      toggle.ariaExpanded = String(!limits.hidden);
    };
    const toggle = button("Limit", "plain", () => unfold(limits.hidden === true), `Limit ${name}`);
    unfold(false);
    const remove = button("×", "icon", () => onRemove(this), `Remove ${name}`);
    const title = make("div", { className: "title" }, make("p", {}, name), toggle, remove);
    const amount = make("div", { className: "strength" }, slider, strength);
    this.element = make("li", { className: "lora" }, title, amount, parts, limits, this.warning);
  }

  /** @returns {LoraUse} */
  typed() {
    const texts = Object.entries(this.controls).map(([key, control]) => [key, control.value]);
    return { name: this.name, ...Object.fromEntries(texts) };
  }

  /** @returns {LoraUse} */
  value() {
    const { strength, experts, stage, blocks, layers, from_frame } = this.controls;
    const strengths = strength.value.split("/").map((text) => numberIn(strength, text));
    return {
      name: this.name,
      strength: strengths.length === 1 ? strengths[0] : strengths,
      experts: experts.value || undefined,
      stage: Number(stage.value) || undefined,
      blocks: blocks.value.trim() ? integersIn(blocks) : undefined,
      layers: layers.value.trim() ? wordsIn(layers.value) : undefined,
      from_frame: from_frame.value.trim() ? integerIn(from_frame) : undefined,
    };
  }
}

export class LoraPanel {
  /** @type {LoraRow[]} */
  rows = [];
  /** @type {ListedLora[] | undefined} */
  listed;
  element = find("#loras", HTMLElement);
  list = find("#chosen-loras", HTMLElement);
  search = new LoraSearch(({ name, experts }) => {
    const { strength } = this.add({ name, experts }).controls;
    this.refresh();
    reportEdit(this.list);
    strength.focus();
    strength.select();
  });

  /** @param {Table} table */
  constructor(table) {
    this.table = table;
    // Files come and go while the server runs. If it can't be asked, the last list stays.
    const reload = () => this.load().catch(() => {});
    this.search.input.addEventListener("focus", reload);
    addEventListener("focus", reload);
  }

  async load() {
    this.listed = (await call("loras")).data;
    this.search.offer(this.listed ?? []);
    this.refresh();
  }

  refresh() {
    this.element.hidden = this.rows.length === 0 && !this.listed?.length;
    if (!this.listed) return;
    for (const { name, warning } of this.rows) {
      const lora = this.listed.find((each) => each.name === name);
      if (lora) warning.textContent = lora.fits ? "" : misfitText(lora);
      else warning.textContent = "The server has no LoRA of this name.";
    }
  }

  /** @param {LoraUse} lora */
  add(lora) {
    const row = new LoraRow(lora, this.table, (doomed) => {
      this.rows = this.rows.filter((other) => other !== doomed);
      doomed.element.remove();
      this.search.input.focus();
      reportEdit(this.list);
    });
    this.rows.push(row);
    this.list.append(row.element);
    return row;
  }

  /** @param {LoraUse[]} loras */
  show(loras) {
    this.rows = [];
    this.list.replaceChildren();
    for (const lora of loras) this.add(lora);
    this.refresh();
  }

  /**
   * The server adds a job's LoRAs to those of its preset, so one that was removed here is sent with no strength.
   * @param {LoraUse[]} implied
   */
  values(implied) {
    const chosen = this.rows.map((row) => row.value());
    const removed = implied.filter((lora) => !chosen.some((other) => isSameUse(lora, other)));
    return [...removed.map((lora) => ({ ...lora, strength: 0 })), ...chosen];
  }

  /**
   * The server blames the whole list, but its message usually names one LoRA.
   * @param {string} message
   */
  controlFor(message) {
    const longestFirst = this.rows.toSorted((one, other) => other.name.length - one.name.length);
    const row = longestFirst.find(({ name }) => message.includes(name));
    return row?.controls.strength ?? (this.element.hidden ? undefined : this.search.input);
  }
}

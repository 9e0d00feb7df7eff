// PresetPicker lists the server's presets, and saves and deletes the user's own.

/** @import { Preset, Settings } from "./api.js" */
import { call } from "./api.js";
import { attempt, find, make, onClick, reportEdit, setText } from "./dom.js";

/** @param {string} name */
function pathOf(name) {
  return `presets/${encodeURIComponent(name)}`;
}

export class PresetPicker {
  /** @type {Preset[]} */
  presets = [];
  name = "";
  /** @type {Settings} */
  toSave = {};
  select = find("#preset", HTMLSelectElement);
  dialog = find("#preset-dialog", HTMLDialogElement);
  newName = find("#preset-name", HTMLInputElement);

  /** @param {(preset: Preset | undefined, news: string) => void} onPick */
  constructor(onPick) {
    this.onPick = onPick;
    // The form must not take a pick for an edit, which would end the offer to undo it.
    this.select.addEventListener("input", (event) => event.stopPropagation());
    this.select.addEventListener("change", () => {
      const preset = this.named(this.select.value);
      onPick(preset, `The form has the ${preset ? "preset's settings" : "defaults"}.`);
    });
    onClick("#preset-delete", () => attempt("#form-error", () => this.delete()));
    onClick("#preset-cancel", () => this.dialog.close());
    this.dialog.addEventListener("submit", (event) => {
      event.preventDefault();
      attempt("#preset-error", () => this.save());
    });
  }

  /** @param {string} name */
  named(name) {
    return this.presets.find((preset) => preset.name === name);
  }

  /** A provided preset replaces the server's defaults, so the job names it. One that was saved here only fills the form. */
  get base() {
    const preset = this.named(this.name);
    return preset?.own ? undefined : preset;
  }

  async load() {
    this.presets = (await call("presets")).data;
    const groups = [true, false].flatMap((isOwn) => {
      const members = this.presets.filter(({ own }) => own === isOwn);
      const options = members.map(({ name, title }) => new Option(title || name, name));
      return options.length > 0 ? make("optgroup", { label: isOwn ? "Saved here" : "Provided" }, ...options) : [];
    });
    this.select.replaceChildren(new Option("None", ""), ...groups);
    this.show(this.name);
  }

  /** @param {string} name */
  show(name) {
    this.name = name;
    this.select.value = this.named(name)?.name ?? "";
    find("#preset-delete", HTMLElement).hidden = !this.named(name)?.own;
  }

  /** @param {Settings} settings */
  askToSave(settings) {
    this.toSave = settings;
    this.newName.value = this.named(this.name)?.own ? this.name : "";
    setText("#preset-error", "");
    this.dialog.showModal();
  }

  async save() {
    const name = this.newName.value.trim();
    // A browser would take a name of dots for a step up in the address.
    if (/^\.*$/.test(name)) throw new Error("Give the preset a name.");
    if (this.named(name)?.own && !confirm(`Replace the preset “${name}”?`)) return;
    const isWhole = find("#preset-whole", HTMLInputElement).checked;
    const body = JSON.stringify(isWhole ? this.toSave : { ...this.toSave, prompt: undefined, seed: undefined });
    await call(pathOf(name), { method: "PUT", headers: { "Content-Type": "application/json" }, body });
    this.dialog.close();
    await this.load();
    this.onPick(this.named(name), "The preset is saved.");
  }

  async delete() {
    if (!confirm(`Delete the preset “${this.name}” for good?`)) return;
    await call(pathOf(this.name), { method: "DELETE" });
    this.select.focus();
    this.name = "";
    await this.load();
    reportEdit(find("#fields", HTMLElement));
    setText("#form-status", "The preset is deleted.");
  }
}

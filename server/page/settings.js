// SettingsPanel lays out the rows that the model takes: the common ones in front, and the rest in folded groups.

/** @import { Settings, Table } from "./api.js" */
/** @import { Field } from "./fields.js" */
/** @import { Upload } from "./uploads.js" */
import { Refusal } from "./api.js";
import { find, make, setText } from "./dom.js";
import { fieldFor } from "./fields.js";
import { textOf } from "./typed.js";
import { isUploaded, UploadField } from "./uploads.js";

const COMMON = [
  "prompt",
  "negative_prompt",
  "input_reference",
  "width",
  "height",
  "frames",
  "steps",
  "cfg_scale",
  "seed",
];

/** The page asks for a prompt, and draws a blank seed at random, where the server would take a default. */
const PAGE_DEFAULTS = { prompt: "Describe the video", seed: "random" };

/** @param {Field | UploadField} field */
function isChanged(field) {
  if (field instanceof UploadField) return field.attachments.length > 0;
  return field.typed() !== undefined && textOf(field.typed()) !== textOf(field.row.default);
}

export class SettingsPanel {
  /** @param {Table} table */
  constructor({ data: rows, limits }) {
    this.mostBytes = limits.upload_bytes;
    this.defaults = Object.fromEntries(rows.map((row) => [row.name, row.default]));
    this.fields = rows.filter((row) => !isUploaded(row)).map((row) => fieldFor({ ...row }));
    this.uploads = rows.filter(isUploaded).map((row) => new UploadField(row));
    const all = [...this.fields, ...this.uploads];
    this.byName = new Map(all.map((field) => [field.row.name, field]));

    find("#common", HTMLElement).append(...COMMON.flatMap((name) => this.byName.get(name)?.element ?? []));
    const others = rows.filter(({ name }) => !COMMON.includes(name));
    this.groups = [...new Set(others.map(({ group }) => group))].map((title) => {
      const fields = others.flatMap(({ name, group }) => (group === title && this.byName.get(name)) || []);
      const summary = make("summary", {}, `${title} `, make("span", { className: "badge" }));
      return { fields, element: make("details", {}, summary, ...fields.map(({ element }) => element)) };
    });
    find("#groups", HTMLElement).append(...this.groups.map(({ element }) => element));
  }

  /** A folded group says how many of its settings differ from their defaults. */
  countChanges() {
    for (const { fields, element } of this.groups) {
      const count = fields.filter(isChanged).length;
      setText(".badge", count > 0 ? `${count} set` : "", element);
    }
  }

  /**
   * @param {Settings} settings
   * @param {Record<string, Upload[]>} uploads
   * @param {Settings} base the settings of a preset, which stand in for the defaults
   */
  show(settings, uploads, base) {
    /** @type {Settings} */
    const defaults = { ...this.defaults, ...base, ...PAGE_DEFAULTS };
    for (const field of this.fields) {
      field.row.default = defaults[field.row.name];
      field.show(settings[field.row.name]);
    }
    for (const field of this.uploads) field.show(uploads[field.row.name] ?? []);
  }

  /** @returns {Settings} */
  typed() {
    return Object.fromEntries(this.fields.map((field) => [field.row.name, field.typed()]));
  }

  typedUploads() {
    return Object.fromEntries(this.uploads.map((field) => [field.row.name, field.typed()]));
  }

  /** @returns {Settings} */
  values() {
    const entries = this.fields.map((field) => [field.row.name, field.value()]);
    return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  }

  /** @returns {Settings} */
  uploadSettings() {
    return Object.assign({}, ...this.uploads.map((field) => field.settings()));
  }

  /** Too much is refused here, since a browser reports a refusal in the middle of an upload as a lost connection. */
  files() {
    const files = this.uploads.flatMap(({ row, attachments }) =>
      attachments.map(({ file }) => ({ name: row.name, file })),
    );
    if (files.reduce((bytes, { file }) => bytes + file.size, 0) <= this.mostBytes) return files;
    const [largest] = files.toSorted((one, other) => other.file.size - one.file.size);
    const problem = `The uploads are over the server's limit of ${this.mostBytes / 2 ** 20} MiB.`;
    throw new Refusal(`${problem} Use a smaller file than ${largest.file.name}.`, largest.name);
  }

  /** @param {string} name of a job's field */
  controlFor(name) {
    const keyframe = this.uploads.find(({ row }) => row.kind === "keyframes")?.attachments[0];
    if (name === "keyframe_frames") return keyframe?.frame;
    if (name === "keyframe_strengths") return keyframe?.strength;
    return this.byName.get(name === "size" ? "width" : name)?.control;
  }
}

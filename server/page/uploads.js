// An UploadField is the control for a file, a list of files, or keyframes.

/** @import { Row, Settings } from "./api.js" */
import { button, make, reportEdit } from "./dom.js";
import { labelled } from "./fields.js";
import { integerIn, mistakeIn, numberIn } from "./typed.js";

/** @typedef {{file: File, frame?: string, strength?: string}} Upload Only a keyframe has a frame and a strength. */

/** @param {Row} row */
export function isUploaded(row) {
  return row.kind === "file" || row.kind === "files" || row.kind === "keyframes";
}

/** @param {File} file */
function thumbnailOf(file) {
  if (file.type.startsWith("image/")) return make("img", { src: URL.createObjectURL(file), alt: "" });
  if (!file.type.startsWith("video/")) return make("span");
  return make("video", { src: URL.createObjectURL(file), muted: true, preload: "metadata", tabIndex: -1 });
}

class Attachment {
  /** @param {Upload} upload */
  constructor({ file, frame = "", strength = "" }) {
    this.file = file;
    this.thumbnail = thumbnailOf(file);
    this.frame = make("input", { value: frame, ariaLabel: `Frame of ${file.name}`, inputMode: "numeric" });
    this.strength = make("input", { value: strength, ariaLabel: `Strength of ${file.name}`, placeholder: "1" });
    this.element = make("li", { className: "attachment" }, this.thumbnail, make("p", {}, file.name));
  }

  remove() {
    URL.revokeObjectURL(this.thumbnail.getAttribute("src") ?? "");
    this.element.remove();
  }
}

export class UploadField {
  /** @type {Attachment[]} in the order that they are sent */
  attachments = [];
  list = make("ol");

  /** @param {Row} row */
  constructor(row) {
    this.row = row;
    this.control = make("input", { type: "file", accept: row.accept ?? "", multiple: row.kind !== "file" });
    // The input lies unseen over the text, so that the browser handles clicks and drops.
    const text = make("span", { ariaHidden: "true" }, row.kind === "file" ? "Choose or drop" : "Add or drop");
    const zone = make("div", { className: "drop" }, this.control, text);
    this.element = labelled(row, this.control, "beside upload", [zone, this.list]);
    this.control.addEventListener("change", () => {
      const files = [...(this.control.files ?? [])];
      if (row.kind === "file" && files.length > 0) this.show([]);
      for (const file of files) this.add({ file });
      this.control.value = "";
      reportEdit(this.list);
    });
  }

  /** @param {Upload} upload */
  add(upload) {
    const attachment = new Attachment(upload);
    const { element, file, frame, strength } = attachment;
    if (this.row.kind === "files") {
      element.append(button("↑", "icon earlier", () => this.moveUp(attachment), `Move ${file.name} up`));
    }
    element.append(button("×", "icon", () => this.remove(attachment), `Remove ${file.name}`));
    if (this.row.kind === "keyframes") {
      const labels = [make("label", {}, "Frame", frame), make("label", {}, "Strength", strength)];
      element.append(make("div", { className: "options" }, ...labels));
    }
    this.attachments.push(attachment);
    this.list.append(element);
  }

  /** @param {Attachment} attachment */
  moveUp(attachment) {
    const index = this.attachments.indexOf(attachment);
    if (index === 0) return;
    const before = this.attachments[index - 1];
    this.attachments.splice(index - 1, 2, attachment, before);
    attachment.element.after(before.element);
    reportEdit(this.list);
  }

  /** @param {Attachment} attachment */
  remove(attachment) {
    this.attachments = this.attachments.filter((other) => other !== attachment);
    attachment.remove();
    this.control.focus();
    reportEdit(this.list);
  }

  /** @param {Upload[]} uploads */
  show(uploads) {
    for (const attachment of this.attachments.splice(0)) attachment.remove();
    for (const upload of uploads) this.add(upload);
  }

  /** @returns {Upload[]} */
  typed() {
    return this.attachments.map(({ file, frame, strength }) => ({
      file,
      frame: frame.value,
      strength: strength.value,
    }));
  }

  /** @returns {Settings} the fields of a job that go with the files */
  settings() {
    if (this.row.kind !== "keyframes" || this.attachments.length === 0) return {};
    const blank = this.attachments.find(({ frame }) => frame.value.trim() === "");
    if (blank) throw mistakeIn(blank.frame, "say at which frame it goes. The first is 0.");
    return {
      keyframe_frames: this.attachments.map(({ frame }) => integerIn(frame)),
      keyframe_strengths: this.attachments.map(({ strength }) => numberIn(strength, strength.value || "1")),
    };
  }
}

// Form joins the panels into one job, posts it, and points at the field that a refusal blames.

/** @import { Table, Video } from "./api.js" */
/** @import { Draft } from "./draft.js" */
import { postJob, Refusal, thumbnailUrl } from "./api.js";
import { BatchPanel } from "./batch.js";
import { find, messageOf, onClick, reportEdit, setText } from "./dom.js";
import { blankDraft, draftToExtend, draftToRemake, saveDraft, savedDraft, withPreset } from "./draft.js";
import { LoraPanel } from "./loras.js";
import { PresetPicker } from "./presets.js";
import { SettingsPanel } from "./settings.js";

export class Form {
  /** @type {Map<string, Pick<Draft, "uploads" | "extending">>} These went with each video that this tab sent. */
  sent = new Map();
  /** @type {Draft["extending"]} */
  extending = null;
  /** @type {Draft | undefined} This is what the form held before it was filled for the user. */
  replaced;
  element = find("#form", HTMLFormElement);
  button = find("#generate", HTMLButtonElement);
  undoButton = find("#undo", HTMLButtonElement);

  /**
   * @param {Table} table
   * @param {(takes: Video[]) => Promise<void>} onAccepted
   */
  constructor(table, onAccepted) {
    this.onAccepted = onAccepted;
    this.servedLoras = table.loras;
    this.settings = new SettingsPanel(table);
    this.loras = new LoraPanel(table);
    this.batch = new BatchPanel(table.data);
    this.presets = new PresetPicker((preset, news) => {
      this.replace(withPreset(this.draft(), preset, table.loras), news);
    });
    this.prompt = find("#prompt", HTMLTextAreaElement);

    this.element.addEventListener("submit", (event) => {
      event.preventDefault();
      this.submit();
    });
    this.element.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      this.submit();
    });
    this.element.addEventListener("input", ({ target }) => {
      if (target instanceof Element && target.ariaInvalid) this.clearError();
      this.say("");
      this.update();
    });
    onClick("#clear", () => this.replace(blankDraft(table.loras), "The form is cleared."));
    onClick("#undo", () => this.undo());
    onClick("#preset-save", () => this.guarded(async () => this.presets.askToSave(this.asPreset())));
    onClick("#extending-stop", () => {
      this.showExtending(null);
      this.prompt.focus();
      reportEdit(this.element);
    });
  }

  /** The draft may name a preset, so it is shown once they are known. */
  async load() {
    await this.presets.load().finally(() => {
      this.show(savedDraft(this.servedLoras));
      find("#fields", HTMLElement).inert = false;
    });
    await this.loras.load();
  }

  /** @returns {Draft} */
  draft() {
    return {
      settings: this.settings.typed(),
      uploads: this.settings.typedUploads(),
      loras: this.loras.rows.map((row) => row.typed()),
      batch: this.batch.typed(),
      extending: this.extending,
      preset: this.presets.name,
    };
  }

  /** @param {Draft} draft */
  show(draft) {
    this.presets.show(draft.preset);
    this.settings.show(draft.settings, draft.uploads, this.presets.base?.settings ?? {});
    this.loras.show(draft.loras);
    this.batch.offerLoras(draft.loras.map(({ name }) => name));
    this.batch.show(draft.batch);
    this.showExtending(draft.extending);
    this.clearError();
    this.update();
  }

  /** @param {Draft["extending"]} clip */
  showExtending(clip) {
    this.extending = clip;
    find("#extending", HTMLElement).hidden = !clip;
    if (!clip) return;
    find("#extending img", HTMLImageElement).src = thumbnailUrl(clip.id);
    setText("#extending span", clip.prompt);
  }

  update() {
    this.settings.countChanges();
    this.batch.offerLoras(this.loras.rows.map(({ name }) => name));
    this.batch.countTakes(this.prompt.value.trim());
    saveDraft(this.draft());
  }

  /**
   * @param {string} news
   * @param {Draft} [replaced] what Undo brings back
   */
  say(news, replaced) {
    this.replaced = replaced;
    this.undoButton.hidden = !replaced;
    setText("#form-status", news);
  }

  /**
   * Undo goes back to the user's own last edit, however often the form has been filled since.
   * @param {Draft} draft
   * @param {string} news
   */
  replace(draft, news) {
    this.say(news, this.replaced ?? this.draft());
    this.show(draft);
  }

  undo() {
    if (this.replaced) this.show(this.replaced);
    this.say("");
    this.prompt.focus();
  }

  /** @param {Video} video */
  reuse(video) {
    this.replace({ ...draftToRemake(video), ...this.sent.get(video.id) }, "The form has the video's settings.");
    this.goToPrompt();
  }

  /** @param {Video} video */
  extend(video) {
    this.replace(draftToExtend(video), "Say what happens next. Frames counts the new ones.");
    this.goToPrompt();
  }

  goToPrompt() {
    find(".presets", HTMLElement).scrollIntoView({ block: "nearest" });
    this.prompt.focus();
  }

  /** A saved preset goes on top of the server's defaults, so it has the settings of a provided one too. */
  asPreset() {
    return { ...this.presets.base?.settings, ...this.settings.values(), loras: this.loras.values(this.servedLoras) };
  }

  job() {
    const { base } = this.presets;
    /** @type {import("./api.js").Settings} */
    const job = {
      preset: base?.name,
      ...this.settings.values(),
      ...this.settings.uploadSettings(),
      loras: this.loras.values(base ? (base.settings.loras ?? []) : this.servedLoras),
      extend_video: this.extending?.id,
    };
    Object.assign(job, this.batch.value(job.prompt));
    if (job.prompts) delete job.prompt;
    else if (!job.prompt) throw new Refusal("Write a prompt first.", this.prompt);
    job.seed ??= crypto.getRandomValues(new Uint32Array(1))[0];
    return job;
  }

  async submit() {
    // A button that is disabled outright would lose the focus.
    if (this.button.ariaDisabled === "true") return;
    this.button.ariaDisabled = "true";
    this.say("");
    await this.guarded(async () => {
      const { uploads, extending } = this.draft();
      const takes = await postJob(this.job(), this.settings.files());
      for (const { id } of takes) this.sent.set(id, { uploads, extending });
      this.say(takes.length > 1 ? `${takes.length} takes went to the queue.` : "The job went to the queue.");
      await this.onAccepted(takes);
    });
    this.button.ariaDisabled = "false";
  }

  /** @param {() => Promise<void>} action whose failure is shown */
  async guarded(action) {
    this.clearError();
    try {
      await action();
    } catch (error) {
      setText("#form-error", messageOf(error));
      if (error instanceof Refusal) this.mark(this.controlFor(error));
    }
  }

  /** @param {Refusal} refusal */
  controlFor({ culprit, message }) {
    if (typeof culprit !== "string") return culprit;
    if (culprit === "loras") return this.loras.controlFor(message);
    if (culprit.startsWith("extend") && this.extending) return find("#extending-stop", HTMLElement);
    return this.batch.controlFor(culprit) ?? this.settings.controlFor(culprit);
  }

  /** @param {HTMLElement | null | undefined} control */
  mark(control) {
    if (!control) return;
    const group = control.closest("details");
    if (group) group.open = true;
    control.ariaInvalid = "true";
    control.setAttribute("aria-errormessage", "form-error");
    control.focus({ preventScroll: true });
    control.scrollIntoView({ block: "center" });
  }

  clearError() {
    setText("#form-error", "");
    for (const control of this.element.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
  }
}

// The server's page: a form that posts jobs, and a gallery that polls them. Text is only ever set as text.

/**
 * @typedef {Record<string, unknown>} Settings
 * @typedef {{name: string, strength: number | number[]}} Lora with more keys if it is for part of a run
 * @typedef {object} Video
 * @property {string} id
 * @property {"queued" | "in_progress" | "completed" | "failed"} status
 * @property {number} progress from 0 to 100
 * @property {{message: string} | null} error
 * @property {string} size
 * @property {string} summary
 * @property {Settings} settings
 * @property {Lora[]} loras
 * @property {string[]} notes
 */

const PAGE_SIZE = 12;
const BUSY_POLL_MS = 400;
const IDLE_POLL_MS = 5000;
/** These settings say how an upload is used. */
const UPLOAD_FIELDS = ["strength", "keyframe_frames", "keyframe_strengths", "ref_video_strengths"];
/** The settings that have a field of their own, whose id is their name. */
const FIELDS = ["prompt", "negative_prompt", "width", "height", "frames", "steps", "seed", ...UPLOAD_FIELDS];

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} root
 * @returns {T}
 */
function find(selector, type, root = document) {
  const element = root.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page has no ${selector}`);
  return element;
}

/** @param {string} selector of a template */
function copyOf(selector) {
  return find("*", HTMLElement, document.importNode(find(selector, HTMLTemplateElement).content, true));
}

/**
 * Leaves text that is the same alone, so that it stays selected and is not read out again.
 * @param {string} selector
 * @param {string} text
 * @param {ParentNode} root
 */
function setText(selector, text, root = document) {
  const element = find(selector, HTMLElement, root);
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Runs an action, and shows its failure or clears the last one.
 * @param {string} selector of the place for errors
 * @param {() => Promise<void>} action
 */
async function attempt(selector, action) {
  try {
    await action();
    setText(selector, "");
  } catch (error) {
    setText(selector, error instanceof Error ? error.message : String(error));
  }
}

// The server

/**
 * Relative, so that a proxy can serve the page under a path. `fetch` refuses a URL that has a password in it.
 * @param {string} path
 */
function urlOf(path) {
  return new URL(`v1/${path}`, location.origin + location.pathname).href;
}

class Refusal extends Error {}

/**
 * A seed has 64 bits, of which a number would keep 53.
 * @param {string} key
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function keepSeed(key, value, context) {
  return key === "seed" ? (context?.source ?? value) : value;
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function call(path, options) {
  const response = await fetch(urlOf(path), options).catch(() => {
    throw new Error("The server can't be reached.");
  });
  if (response.ok) return JSON.parse(await response.text(), keepSeed);
  const body = await response.json().catch(() => null);
  throw new Refusal(body?.error?.message ?? `The server answered ${response.status}.`);
}

// The form

/** @param {HTMLInputElement} picker */
function filesIn(picker) {
  return Array.from(picker.files ?? []);
}

/**
 * @param {HTMLInputElement} picker
 * @param {File[]} files
 */
function setFiles(picker, files) {
  const transfer = new DataTransfer();
  for (const file of files) transfer.items.add(file);
  picker.files = transfer.files;
}

/** A LoRA's row: whether it is used, and how strongly. */
class AdapterRow {
  /** @param {string} name */
  constructor(name) {
    this.name = name;
    this.element = copyOf("#adapter-template");
    this.box = find("[type=checkbox]", HTMLInputElement, this.element);
    this.slider = find("[type=range]", HTMLInputElement, this.element);
    this.slider.ariaLabel = `Strength of ${name}`;
    this.slider.addEventListener("input", () => this.set(true, this.slider.valueAsNumber));
    setText("label span", name, this.element);
    // Kept beside the slider, which would round a reused strength to its own steps.
    this.strength = 1;
    this.set(false, 1);
  }

  /**
   * @param {boolean} used
   * @param {number} strength
   */
  set(used, strength) {
    this.box.checked = used;
    this.slider.valueAsNumber = this.strength = strength;
    setText(".strength", strength.toFixed(2), this.element);
  }
}

class Form {
  /** @type {AdapterRow[]} in the order that they are applied in */
  adapters = [];
  /** @type {Map<string, File[][]>} the files in `pickers` for each video that was made here, which no route gives */
  sent = new Map();
  image = find("#image", HTMLInputElement);
  /** Each of these has its field's name as its id. */
  uploads = [...document.querySelectorAll("#uploads [type=file]")].map(({ id }) => find(`#${id}`, HTMLInputElement));
  pickers = [this.image, ...this.uploads];
  noNegative = find("#no-negative", HTMLInputElement);
  others = find("#others", HTMLTextAreaElement);
  button = find("#generate", HTMLButtonElement);

  /** @param {(video: Video) => Promise<void>} onAccepted */
  constructor(onAccepted) {
    const form = find("#form", HTMLFormElement);
    form.addEventListener("submit", async (event) => {
      event.preventDefault();
      // A button that is disabled outright would lose the focus.
      if (this.button.ariaDisabled === "true") return;
      this.button.ariaDisabled = "true";
      setText("#form-error", "");
      await attempt("#form-error", () => this.submit().then(onAccepted));
      this.button.ariaDisabled = "false";
    });
    form.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      form.requestSubmit();
    });
    this.image.addEventListener("change", () => this.showImage());
    find("#image-remove", HTMLButtonElement).addEventListener("click", () => {
      setFiles(this.image, []);
      this.showImage();
      this.image.focus();
    });
    find("#uploads", HTMLElement).addEventListener("change", () => this.showUploads());
    find("#uploads-remove", HTMLButtonElement).addEventListener("click", () => {
      for (const picker of this.uploads) setFiles(picker, []);
      for (const name of UPLOAD_FIELDS) this.field(name).value = "";
      this.showUploads();
      find("#uploads summary", HTMLElement).focus();
    });
    this.others.addEventListener("input", () => this.markOthers());
    this.field("negative_prompt").addEventListener("input", () => (this.noNegative.checked = false));
    this.noNegative.addEventListener("change", () => (this.field("negative_prompt").value = ""));
    // A reload may have kept what the fields held.
    this.showImage();
    this.showUploads();
    this.markOthers();
  }

  /** @param {string} name */
  field(name) {
    return name.endsWith("prompt") ? find(`#${name}`, HTMLTextAreaElement) : find(`#${name}`, HTMLInputElement);
  }

  async load() {
    const [models, loras] = await Promise.all([call("models"), call("loras")]);
    const { id, defaults } = models.data[0];
    setText("#model", id);
    for (const name of ["negative_prompt", "width", "height", "frames", "steps"]) {
      this.field(name).placeholder = defaults[name] ?? "";
    }
    this.setAdapters(loras.data.map((/** @type {Lora} */ { name }) => new AdapterRow(name)));
  }

  /** @param {AdapterRow[]} rows */
  setAdapters(rows) {
    this.adapters = rows;
    const list = find("#adapters", HTMLFieldSetElement);
    list.append(...rows.map((row) => row.element));
    list.hidden = rows.length === 0;
  }

  /**
   * Sets the sliders to these, or clears them and returns false if sliders can't say it all.
   * @param {Lora[]} loras
   */
  showAdapters(loras) {
    for (const row of this.adapters) row.set(false, 1);
    /** @type {Map<AdapterRow, number>} */
    const used = new Map();
    for (const { name, strength, ...rest } of loras) {
      const row = this.adapters.find((each) => each.name === name);
      if (!row || used.has(row) || typeof strength !== "number" || Object.keys(rest).length > 0) return false;
      used.set(row, strength);
    }
    for (const [row, strength] of used) row.set(true, strength);
    this.setAdapters([...new Set([...used.keys(), ...this.adapters])]);
    return true;
  }

  /** @returns {Settings} */
  readOthers() {
    try {
      const others = JSON.parse(this.others.value.trim() || "{}");
      if (others?.constructor === Object) return others;
    } catch {
      // The message below says what is wanted.
    }
    throw new Error('Other settings must be a JSON object, such as {"cfg_scale": 4}.');
  }

  async submit() {
    const settings = this.readOthers();
    for (const name of FIELDS) {
      if (this.field(name).value !== "") settings[name] = this.field(name).value;
    }
    if (this.noNegative.checked) settings.negative_prompt = "";
    settings.seed ??= crypto.getRandomValues(new Uint32Array(1))[0];
    const ticked = this.adapters.filter((row) => row.box.checked).map(({ name, strength }) => ({ name, strength }));
    settings.loras = [settings.loras ?? [], ticked].flat();

    const body = new FormData();
    for (const [name, value] of Object.entries(settings)) {
      // As a blob, since a form would put a carriage return before each line break of a string.
      body.set(name, new Blob([typeof value === "string" ? value : JSON.stringify(value)]));
    }
    const files = this.pickers.map(filesIn);
    for (const picker of this.pickers) {
      for (const file of filesIn(picker)) body.append(picker === this.image ? "input_reference" : picker.id, file);
    }
    /** @type {Video} */
    const video = await call("videos", { method: "POST", body });
    this.sent.set(video.id, files);
    setText("#status", "The video is queued.");
    return video;
  }

  /** @param {Video} video */
  reuse(video) {
    for (const name of FIELDS) this.field(name).value = String(video.settings[name] ?? "");
    // A video with no guidance has no negative prompt either, though nobody turned it off.
    const scales = ["cfg_scale", "high_noise_cfg_scale", "audio_cfg_scale"].map((name) => Number(video.settings[name]));
    this.noNegative.checked = video.settings.negative_prompt === "" && scales.some((scale) => scale > 1);
    const others = Object.entries(video.settings).filter(([name]) => !FIELDS.includes(name));
    if (!this.showAdapters(video.loras)) others.push(["loras", video.loras]);
    this.others.value = others.length > 0 ? JSON.stringify(Object.fromEntries(others), null, 1) : "";
    this.markOthers();
    for (const [index, picker] of this.pickers.entries()) setFiles(picker, this.sent.get(video.id)?.[index] ?? []);
    this.showImage();
    this.showUploads();
    setText("#form-error", "");
    setText("#status", "The settings are in the form.");
    this.field("prompt").focus();
  }

  /** A picker of several files shows only their count, but their order matters. */
  showUploads() {
    const names = this.uploads.flatMap(filesIn).map(({ name }) => name);
    const isUsed = names.length > 0 || UPLOAD_FIELDS.some((name) => this.field(name).value !== "");
    setText("#uploads-count", isUsed ? `(${names.join(", ") || "in use"})` : "");
    find("#uploads-remove", HTMLElement).hidden = !isUsed;
  }

  showImage() {
    const file = this.image.files?.[0];
    const image = find("#image-shown", HTMLImageElement);
    URL.revokeObjectURL(image.src);
    if (file) image.src = URL.createObjectURL(file);
    image.hidden = find("#image-remove", HTMLElement).hidden = !file;
  }

  markOthers() {
    setText("#others-count", this.others.value.trim() ? "(in use)" : "");
  }
}

// The gallery

/** @param {Video} video */
function isUnfinished(video) {
  return video.status === "queued" || video.status === "in_progress";
}

/** @param {Video} video */
function factsOf({ size, settings, loras }) {
  const facts = [size.replace("x", "×"), `${settings.frames} frames`, `seed ${settings.seed}`];
  return [facts.join(" · "), ...loras.map(({ name, strength }) => `${name} at ${strength}`)].join("\n");
}

/** @param {Video} video */
function stateOf({ status, progress, error }) {
  if (status === "queued") return "Queued";
  return status === "in_progress" ? `Running, ${progress}%` : (error?.message ?? "");
}

/** One video. It is updated in place, so that the focus and playback survive polling. */
class Card {
  element = copyOf("#card-template");
  preview = find("img", HTMLImageElement, this.element);
  player = find("video", HTMLVideoElement, this.element);

  /**
   * @param {Video} video
   * @param {(video: Video) => void} onReuse
   * @param {(video: Video) => void} onDelete
   */
  constructor(video, onReuse, onDelete) {
    this.video = video;
    this.content = urlOf(`videos/${encodeURIComponent(video.id)}/content`);
    this.element.dataset.id = video.id;
    find(".reuse", HTMLElement, this.element).addEventListener("click", () => onReuse(this.video));
    find(".delete", HTMLElement, this.element).addEventListener("click", () => onDelete(this.video));
    // There is no preview before the first step.
    this.preview.addEventListener("load", () => (this.preview.hidden = this.video.status !== "in_progress"));
    this.preview.addEventListener("error", () => (this.preview.hidden = true));

    const prompt = find(".prompt", HTMLElement, this.element);
    prompt.textContent = prompt.title = this.player.ariaLabel = String(video.settings.prompt);
    prompt.id = `prompt-${video.id}`;
    for (const action of this.element.querySelectorAll(".actions > *")) {
      action.setAttribute("aria-describedby", prompt.id);
    }
  }

  /** @param {Video} video */
  update(video) {
    this.video = video;
    this.element.className = `card ${video.status}`;
    setText(".facts", factsOf(video), this.element);
    setText(".summary", video.summary, this.element);
    setText(".state", stateOf(video), this.element);
    setText(".notes", video.notes.join("\n"), this.element);
    setText(".delete", isUnfinished(video) ? "Cancel" : "Delete", this.element);
    const bar = find("progress", HTMLProgressElement, this.element);
    bar.hidden = !isUnfinished(video);
    bar.value = video.progress;

    const thumbnail = `${this.content}?variant=thumbnail`;
    // The progress makes the URL a new one, which the browser must fetch.
    const preview = `${thumbnail}&progress=${video.progress}`;
    if (video.status !== "in_progress") this.preview.hidden = true;
    else if (this.preview.complete && this.preview.src !== preview) this.preview.src = preview;

    if (video.status !== "completed" || this.player.src) return;
    Object.assign(this.player, { poster: thumbnail, src: this.content, hidden: false });
    const link = find(".download", HTMLAnchorElement, this.element);
    Object.assign(link, { href: this.content, download: `${video.id}.mp4`, hidden: false });
  }
}

class Gallery {
  /** @type {Map<string, Card>} */
  cards = new Map();
  /** @type {string[]} the last video of each page before this one */
  cursors = [];
  /** @type {Set<string>} */
  awaited = new Set();
  list = find("#gallery", HTMLUListElement);
  newer = find("#newer", HTMLButtonElement);
  older = find("#older", HTMLButtonElement);
  /** Counts requests, so that a late answer can't replace a newer one. */
  requests = 0;
  timer = 0;

  /** @param {(video: Video) => void} onReuse */
  constructor(onReuse) {
    this.onReuse = onReuse;
    this.newer.addEventListener("click", () => this.turnTo(this.cursors.slice(0, -1)));
    this.older.addEventListener("click", () => {
      const last = [...this.cards.keys()].at(-1);
      if (last && this.older.ariaDisabled !== "true" && last !== this.cursors.at(-1)) {
        this.turnTo([...this.cursors, last]);
      }
    });
    document.addEventListener("visibilitychange", () => this.refresh());
  }

  /**
   * Says so when a video that was unfinished has ended.
   * @param {Video} video
   */
  follow(video) {
    if (isUnfinished(video)) {
      this.awaited.add(video.id);
    } else if (this.awaited.delete(video.id)) {
      setText("#status", video.status === "completed" ? "A video is ready." : "A video has failed.");
    }
  }

  /** @param {string[]} cursors */
  turnTo(cursors) {
    this.cursors = cursors;
    return this.refresh();
  }

  /** Shows the page as it is now, and goes on doing so while it can be seen. */
  async refresh() {
    clearTimeout(this.timer);
    const request = ++this.requests;
    await attempt("#gallery-error", async () => {
      const page = await this.fetchPage();
      if (request === this.requests) this.show(page.data, page.has_more);
    });
    if (request !== this.requests || document.hidden) return;
    const busy = [...this.cards.values()].some((card) => isUnfinished(card.video));
    this.timer = setTimeout(() => this.refresh(), busy ? BUSY_POLL_MS : IDLE_POLL_MS);
  }

  /**
   * Goes back a page if this one is empty, or if the video that it follows is gone.
   * @returns {Promise<{data: Video[], has_more: boolean}>}
   */
  async fetchPage() {
    const cursors = this.cursors;
    const after = cursors.at(-1);
    if (!after) return call(`videos?limit=${PAGE_SIZE}`);
    try {
      const page = await call(`videos?limit=${PAGE_SIZE}&after=${encodeURIComponent(after)}`);
      if (page.data.length > 0) return page;
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
    }
    if (cursors === this.cursors) this.cursors = cursors.slice(0, -1);
    return this.fetchPage();
  }

  /**
   * @param {Video[]} videos
   * @param {boolean} hasMore
   */
  show(videos, hasMore) {
    const before = this.cards;
    this.cards = new Map();
    for (const video of videos) {
      const card = before.get(video.id) ?? new Card(video, this.onReuse, (doomed) => this.delete(doomed));
      card.update(video);
      this.follow(video);
      this.cards.set(video.id, card);
    }
    for (const [id, { element }] of before) {
      if (this.cards.has(id)) continue;
      if (element.contains(document.activeElement)) find("#gallery-title", HTMLElement).focus({ preventScroll: true });
      element.remove();
    }
    // Videos keep their order, so only the new cards move.
    [...this.cards.values()].forEach(({ element }, index) => {
      if (this.list.children[index] !== element) this.list.insertBefore(element, this.list.children[index] ?? null);
    });
    find("#empty", HTMLElement).hidden = videos.length > 0;
    find("#pages", HTMLElement).hidden = !hasMore && this.cursors.length === 0;
    this.newer.ariaDisabled = String(this.cursors.length === 0);
    this.older.ariaDisabled = String(!hasMore);
  }

  /** @param {Video} video */
  async delete(video) {
    if (video.status === "completed" && !confirm("Delete this video for good?")) return;
    await call(`videos/${encodeURIComponent(video.id)}`, { method: "DELETE" }).then(
      () => setText("#status", isUnfinished(video) ? "The job is cancelled." : "The video is deleted."),
      (error) => setText("#status", error.message),
    );
    await this.refresh();
  }
}

const gallery = new Gallery((video) => form.reuse(video));
const form = new Form((video) => {
  gallery.follow(video);
  return gallery.turnTo([]);
});
attempt("#form-error", () => form.load());
gallery.refresh();

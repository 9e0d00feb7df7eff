// A draft is all that the form holds. This module makes drafts from videos and presets, and keeps one over a reload.

/** @import { Lora, Preset, Settings, Video } from "./api.js" */
import { isSameUse } from "./loras.js";

/**
 * @typedef {object} Draft
 * @property {Settings} settings
 * @property {Record<string, import("./uploads.js").Upload[]>} uploads
 * @property {import("./loras.js").LoraUse[]} loras
 * @property {import("./batch.js").TypedBatch} batch
 * @property {{id: string, prompt: string} | null} extending
 * @property {string} preset
 */

const KEY = `mutoscope draft ${location.pathname}`;
/** The clip decides some of these settings, and the others describe uploads that an extension doesn't have. */
const NOT_FOR_AN_EXTENSION = [
  ...["width", "height", "frames", "seed", "prompt_changes"],
  ...["strength", "vace_strength", "ref_video_strengths", "ref_image_size", "image_crf", "fit"],
];

/**
 * @param {Lora[]} loras
 * @returns {Draft}
 */
export function blankDraft(loras) {
  return { settings: {}, uploads: {}, loras, batch: {}, extending: null, preset: "" };
}

/**
 * @param {Video} video
 * @returns {Draft}
 */
export function draftToRemake(video) {
  const settings = { ...video.settings };
  // A video with no guidance has no negative prompt either, though nobody turned it off.
  const isGuided = Object.entries(settings).some(([name, value]) => name.endsWith("cfg_scale") && Number(value) > 1);
  if (!isGuided && settings.negative_prompt === "") delete settings.negative_prompt;
  return { ...blankDraft(video.loras), settings };
}

/**
 * @param {Video} video
 * @returns {Draft}
 */
export function draftToExtend(video) {
  const draft = draftToRemake(video);
  const changes = /** @type {{frame: number, prompt: string}[]} */ (video.settings.prompt_changes ?? []);
  draft.settings.prompt = changes.toSorted((one, other) => one.frame - other.frame).at(-1)?.prompt ?? video.prompt;
  for (const name of NOT_FOR_AN_EXTENSION) delete draft.settings[name];
  return { ...draft, extending: { id: video.id, prompt: video.prompt } };
}

/**
 * The prompt, the seed, the uploads, the batch and a wish for no record stay, unless the preset has its own.
 * @param {Draft} draft
 * @param {Preset | undefined} preset
 * @param {Lora[]} served the LoRAs that a job has by default
 * @returns {Draft}
 */
export function withPreset(draft, preset, served) {
  const { loras = [], ...settings } = preset?.settings ?? {};
  const { prompt, seed, no_record } = draft.settings;
  // The fields stay blank for a provided preset, so that the server can fit its size and length to an upload.
  if (preset && !preset.own) {
    return { ...draft, settings: { prompt: prompt ?? settings.prompt, seed, no_record }, loras, preset: preset.name };
  }
  const unchanged = served.filter((lora) => !loras.some((other) => isSameUse(lora, other)));
  const inUse = loras.filter((lora) => lora.strength !== 0 || !served.some((other) => isSameUse(lora, other)));
  return {
    ...draft,
    settings: { prompt, seed, no_record, ...settings },
    loras: [...unchanged, ...inUse],
    preset: preset?.name ?? "",
  };
}

/**
 * Both stores end with the tab, so no prompt is left behind on a shared machine. Only the history can hold files.
 * @param {Draft} draft
 */
export function saveDraft({ uploads, ...rest }) {
  try {
    sessionStorage.setItem(KEY, JSON.stringify(rest));
    const hasFiles = Object.values(uploads).some((list) => list.length > 0);
    if (hasFiles || history.state) history.replaceState(hasFiles ? uploads : null, "");
  } catch {
    // The form works without storage, which a browser may refuse.
  }
}

/**
 * @param {Lora[]} served the LoRAs that a new draft has
 * @returns {Draft}
 */
export function savedDraft(served) {
  try {
    return { ...blankDraft(served), ...JSON.parse(sessionStorage.getItem(KEY) ?? "{}"), uploads: history.state ?? {} };
  } catch {
    return blankDraft(served);
  }
}

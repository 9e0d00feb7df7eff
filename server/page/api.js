// This module calls the server's routes, and has the types of their replies.

/**
 * @typedef {Record<string, unknown>} Settings
 *
 * @typedef {object} Row A row of the table of settings.
 * @property {string} name
 * @property {string} label
 * @property {string} help
 * @property {string} group
 * @property {"text" | "integer" | "number" | "boolean" | "choice" | "integers" | "numbers" | "prompt_changes" | "file"
 *   | "files" | "keyframes"} kind
 * @property {string[]} [choices]
 * @property {number} [min]
 * @property {number} [max]
 * @property {unknown} [default]
 * @property {string} [accept]
 *
 * @typedef {object} Table
 * @property {Row[]} data
 * @property {number} experts
 * @property {number} stages
 * @property {Lora[]} loras which every job gets, from the preset that the server was started with
 * @property {{upload_bytes: number}} limits
 *
 * @typedef {object} Lora A LoRA as a job uses it.
 * @property {string} name
 * @property {number | number[]} [strength]
 * @property {string} [experts]
 * @property {number} [stage]
 * @property {number} [from_frame]
 * @property {number[]} [blocks]
 * @property {string[]} [layers]
 *
 * @typedef {{name: string, fits: boolean, reason: string | null, for: string | null, experts: string | null}} ListedLora
 * @typedef {{name: string, title: string, own: boolean, settings: Settings & {loras?: Lora[]}}} Preset
 *
 * @typedef {object} Video
 * @property {string} id
 * @property {string} model
 * @property {"queued" | "in_progress" | "completed" | "failed"} status
 * @property {number} progress from 0 to 100
 * @property {number | null} [seconds_left]
 * @property {number | null} [position] in the queue, from 1
 * @property {{message: string} | null} error
 * @property {string} prompt
 * @property {string} size
 * @property {string} seconds
 * @property {string} summary
 * @property {Settings} settings
 * @property {Lora[]} loras
 * @property {string[]} notes
 * @property {{id: string, number: number, count: number, label: string} | null} batch
 */

/** A Refusal is a mistake that the server or the form found. */
export class Refusal extends Error {
  /**
   * @param {string} message
   * @param {string | HTMLElement | null} culprit the name of the field at fault, or its control
   */
  constructor(message, culprit = null) {
    super(message);
    this.culprit = culprit;
  }
}

/**
 * The address is relative, so that a proxy can serve the page under a path. `fetch` refuses one with a password in it.
 * @param {string} path
 */
function urlOf(path) {
  return new URL(`v1/${path}`, location.origin + location.pathname).href;
}

/** @param {string} id */
export function contentUrl(id) {
  return urlOf(`videos/${encodeURIComponent(id)}/content`);
}

/** @param {string} id */
export function thumbnailUrl(id) {
  return `${contentUrl(id)}?variant=thumbnail`;
}

/**
 * A seed has 64 bits, of which a number would keep 53.
 * @param {string} key
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function keepSeed(key, value, context) {
  return key === "seed" && typeof value === "number" ? (context?.source ?? value) : value;
}

/**
 * @param {string} url
 * @param {RequestInit} [options]
 */
export async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server can't be reached.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Refusal(body?.error?.message ?? `The server answered ${response.status}.`, body?.error?.param);
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
export async function call(path, options) {
  const response = await request(urlOf(path), options);
  return JSON.parse(await response.text(), keepSeed);
}

/**
 * @param {Settings} job whose undefined fields are left out
 * @param {{name: string, file: File}[]} files
 * @returns {Promise<Video[]>} the takes
 */
export async function postJob(job, files) {
  const body = new FormData();
  for (const [name, value] of Object.entries(job)) {
    // Text goes as a blob, since a form would put a carriage return before each line break of a string.
    if (value !== undefined) body.set(name, new Blob([typeof value === "string" ? value : JSON.stringify(value)]));
  }
  for (const { name, file } of files) body.append(name, file);
  const video = await call("videos", { method: "POST", body });
  return video.takes ?? [video];
}

/** @param {Video} video */
export function isUnfinished(video) {
  return video.status === "queued" || video.status === "in_progress";
}

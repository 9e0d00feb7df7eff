// These functions put a video's facts into words.

/** @import { Lora, Video } from "./api.js" */
import { textOf } from "./typed.js";

/** @param {number} seconds */
function durationOf(seconds) {
  if (seconds < 59.5) return `${Math.max(1, Math.round(seconds))} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** @param {Video} video */
export function stateOf({ status, progress, seconds_left, position }) {
  if (status === "queued" && position) return position === 1 ? "Queued, next" : `Queued, number ${position}`;
  if (status === "queued") return "Queued";
  if (status !== "in_progress") return status === "failed" ? "Failed" : "";
  return typeof seconds_left === "number" ? `${progress}% · about ${durationOf(seconds_left)} left` : `${progress}%`;
}

/** @param {Lora} lora */
function loraText({ name, strength, experts, stage, from_frame, blocks, layers }) {
  const limits = [
    experts?.replace("_", " "),
    stage && `stage ${stage}`,
    from_frame && `from frame ${from_frame}`,
    blocks && `blocks ${textOf(blocks, " ")}`,
    layers && `layers ${textOf(layers, " ")}`,
  ].filter(Boolean);
  return `${name} at ${textOf(strength, "/")}${limits.length > 0 ? ` (${limits.join(", ")})` : ""}`;
}

/** @param {Video} video */
export function factsOf({ size, settings, loras }) {
  return [size.replace("x", "×"), `seed ${settings.seed}`, ...loras.map(loraText)].join(" · ");
}

/** @param {Video} video */
function traitsOf({ settings, loras }) {
  const traits = Object.entries(settings).map(([name, value]) => {
    if (name === "prompt") return String(value);
    return `${name} ${[value].flat().map((item) => (item instanceof Object ? Object.values(item).join(": ") : item))}`;
  });
  return [...traits, ...loras.map(loraText)];
}

/**
 * The takes of one batch have their own labels. Other videos are labelled with what sets each apart.
 * @param {Video[]} videos
 */
export function labelsOf(videos) {
  const isOneBatch = videos.every(({ batch }) => batch && batch.id === videos[0].batch?.id);
  if (isOneBatch) return videos.map(({ batch }) => batch?.label ?? "");
  const traits = videos.map(traitsOf);
  return traits.map((own) => own.filter((trait) => !traits.every((other) => other.includes(trait))).join(", "));
}

/**
 * This gives the prompt that all of the videos have, or nothing.
 * @param {Video[]} videos
 */
export function sharedPrompt(videos) {
  return videos.every(({ prompt }) => prompt === videos[0].prompt) ? videos[0].prompt : "";
}

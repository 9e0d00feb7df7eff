// Comparison is the dialog in which takes play side by side, under one set of controls.

/** @import { Video } from "./api.js" */
/** @import { Actions } from "./card.js" */
import { contentUrl, request, thumbnailUrl } from "./api.js";
import { labelsOf, sharedPrompt } from "./describe.js";
import { attempt, button, find, make, onClick, setText } from "./dom.js";
import { PlayersInStep } from "./in_step.js";

const CAPTION_PIXELS = 60;

/**
 * The whole file is fetched, since a browser opens only six connections to a server, and a seek must not wait for one.
 * @param {HTMLVideoElement} player
 * @param {Video} video
 * @param {AbortSignal} signal
 */
async function load(player, video, signal) {
  const blob = await (await request(contentUrl(video.id), { signal })).blob();
  signal.throwIfAborted();
  await new Promise((resolve, reject) => {
    player.oncanplay = resolve;
    player.onerror = () => reject(new Error("This browser can't play one of the videos."));
    player.src = URL.createObjectURL(blob);
  });
}

export class Comparison {
  /** @type {HTMLVideoElement[]} */
  players = [];
  /** @type {PlayersInStep | undefined} */
  group;
  loading = new AbortController();
  fps = 1;
  aspect = 1;
  dialog = find("#compare", HTMLDialogElement);
  list = find("#compared", HTMLElement);
  slider = find("#compare-frame", HTMLInputElement);
  speed = find("#compare-speed", HTMLSelectElement);
  sound = find("#compare-sound", HTMLSelectElement);

  /** @param {Omit<Actions, "compare">} actions */
  constructor(actions) {
    this.actions = actions;
    onClick("#compare-close", () => this.dialog.close());
    onClick("#compare-play", () => this.setPlaying(!this.group?.isPlaying));
    this.dialog.addEventListener("close", () => this.dialog.open || this.release());
    this.slider.addEventListener("input", () => this.setPlaying(false));
    this.sound.addEventListener("change", () => {
      for (const [index, player] of this.players.entries()) player.muted = index !== this.sound.selectedIndex - 1;
    });
    new ResizeObserver(() => this.fit()).observe(this.list);
  }

  /** @param {Video[]} videos */
  open(videos) {
    this.release();
    const labels = labelsOf(videos);
    const [width, height] = videos[0].size.split("x").map(Number);
    this.aspect = width / height;
    this.players = videos.map(({ id }, index) =>
      make("video", {
        muted: true,
        playsInline: true,
        preload: "auto",
        poster: thumbnailUrl(id),
        ariaLabel: `Video ${index + 1}`,
      }),
    );
    this.list.replaceChildren(...videos.map((video, index) => this.tileFor(video, index, labels[index])));
    this.sound.replaceChildren(new Option("Muted"), ...videos.map((_, index) => new Option(`Sound of ${index + 1}`)));
    setText("#compare-prompt", sharedPrompt(videos));
    setText("#compare-error", "");
    this.dialog.showModal();
    this.fit();
    find("#compare-play", HTMLElement).focus();
    attempt("#compare-error", () => this.start(videos));
  }

  /**
   * @param {Video} video
   * @param {number} index
   * @param {string} label
   */
  tileFor(video, index, label) {
    const number = make("span", { className: "badge" }, String(index + 1));
    const caption = make("div", {}, number, make("p", { className: "label", title: label }, label));
    for (const [name, action] of Object.entries({ Extend: this.actions.extend, Reuse: this.actions.reuse })) {
      if (!action) continue;
      const act = () => {
        this.dialog.close();
        action(video);
      };
      caption.append(button(name, `${name.toLowerCase()} plain`, act, `${name} video ${index + 1}`));
    }
    return make("li", {}, this.players[index], caption);
  }

  /** This picks the number of columns that shows all of the videos at once, as large as they can be. */
  fit() {
    const count = this.players.length;
    if (count === 0) return;
    const { clientWidth, clientHeight } = this.list;
    const widths = this.players.map((_, index) => {
      const height = clientHeight / Math.ceil(count / (index + 1)) - CAPTION_PIXELS;
      return Math.min(clientWidth / (index + 1), height * this.aspect);
    });
    const widest = Math.max(...widths);
    this.list.style.setProperty("--columns", String(widths.lastIndexOf(widest) + 1));
    this.list.style.setProperty("--tile", `${Math.max(Math.floor(widest), 120)}px`);
    this.list.style.setProperty("--aspect", String(this.aspect));
  }

  /** @param {Video[]} videos */
  async start(videos) {
    const { signal } = this.loading;
    await Promise.all(videos.map((video, index) => load(this.players[index], video, signal))).catch((error) => {
      if (!signal.aborted) throw error;
    });
    if (signal.aborted) return;
    const group = new PlayersInStep(this.players);
    this.group = group;
    this.fps = Number(videos[this.players.indexOf(group.leader)].settings.fps);
    this.slider.max = String(Math.max(0, Math.round(group.leader.duration * this.fps) - 1));
    this.setPlaying(true);
    const draw = () => {
      if (signal.aborted) return;
      group.speed = Number(this.speed.value);
      group.keepInStep();
      if (group.isPlaying) this.slider.valueAsNumber = Math.floor(group.leader.currentTime * this.fps);
      setText("#compare-position", `frame ${this.slider.value}`);
      requestAnimationFrame(draw);
    };
    draw();
  }

  /** @param {boolean} isPlaying */
  setPlaying(isPlaying) {
    if (!this.group) return;
    this.group.isPlaying = isPlaying;
    // The middle of a frame's time is safe from rounding into its neighbour.
    if (!isPlaying) this.group.seek((this.slider.valueAsNumber + 0.5) / this.fps);
    setText("#compare-play", isPlaying ? "Pause" : "Play");
  }

  release() {
    this.loading.abort();
    this.loading = new AbortController();
    for (const player of this.players.splice(0)) {
      player.pause();
      URL.revokeObjectURL(player.src);
    }
    this.group = undefined;
    this.list.replaceChildren();
  }
}

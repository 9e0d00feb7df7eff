// The gallery's cards are updated in place, so that the focus and playback survive polling.

/** @import { Video } from "./api.js" */
import { contentUrl, isUnfinished, thumbnailUrl } from "./api.js";
import { factsOf, sharedPrompt, stateOf } from "./describe.js";
import { button, find, make, onClick, setChildren, setText } from "./dom.js";

/**
 * @typedef {object} Actions
 * @property {(video: Video) => void} reuse
 * @property {((video: Video) => void) | undefined} extend if the model can
 * @property {(videos: Video[]) => void} compare
 *
 * @typedef {Actions & {
 *   select: (video: Video, isSelected: boolean) => void,
 *   delete: (videos: Video[]) => void,
 * }} CardActions
 */

export class Card {
  element = find("li", HTMLElement, document.importNode(find("#card-template", HTMLTemplateElement).content, true));
  preview = find("img", HTMLImageElement, this.element);
  player = find("video", HTMLVideoElement, this.element);
  box = find(".select input", HTMLInputElement, this.element);

  /**
   * @param {Video} video
   * @param {CardActions} actions
   */
  constructor(video, actions) {
    this.video = video;
    this.canExtend = actions.extend !== undefined;
    this.element.dataset.id = video.id;
    onClick(".extend", () => actions.extend?.(this.video), this.element);
    onClick(".reuse", () => actions.reuse(this.video), this.element);
    onClick(".delete", () => actions.delete([this.video]), this.element);
    onClick(".play", () => this.play(), this.element);
    this.box.addEventListener("change", () => actions.select(this.video, this.box.checked));
    // There is no preview before the first step.
    this.preview.addEventListener("load", () => (this.preview.hidden = this.video.status !== "in_progress"));
    this.preview.addEventListener("error", () => (this.preview.hidden = true));

    const title = this.part(video.batch ? ".label" : ".prompt");
    title.id = `title-${video.id}`;
    for (const control of this.element.querySelectorAll(".actions > *, .play, input")) {
      control.setAttribute("aria-describedby", title.id);
    }
  }

  /** @param {string} selector */
  part(selector) {
    return find(selector, HTMLElement, this.element);
  }

  /** The player's own controls appear only now, which keeps a page of stills quiet. */
  play() {
    this.player.controls = true;
    this.part(".play").hidden = true;
    this.player.focus();
    // The player shows its own failures.
    this.player.play().catch(() => {});
  }

  /**
   * @param {Video} video
   * @param {boolean} isSelected
   */
  update(video, isSelected) {
    const isCompleted = video.status === "completed";
    this.video = video;
    this.element.className = `card ${video.status}`;
    this.box.checked = isSelected;
    this.part(".prompt").title = this.player.ariaLabel = video.prompt;
    setText(".prompt", video.prompt, this.element);
    setText(".label", video.batch?.label ?? "", this.element);
    setText(".facts", factsOf(video), this.element);
    setText(".summary", video.summary, this.element);
    setText(".state", stateOf(video), this.element);
    setText(".error", video.error?.message ?? "", this.element);
    setText(".notes", video.notes.join("\n"), this.element);
    setText(".play span", `${Number(video.seconds).toFixed(1)} s`, this.element);
    setText(".delete", isUnfinished(video) ? "Cancel" : "Delete", this.element);
    this.part(".select").hidden = this.part(".download").hidden = this.player.hidden = !isCompleted;
    this.part(".play").hidden = !isCompleted || this.player.controls;
    this.part(".extend").hidden = !isCompleted || !this.canExtend;
    Object.assign(this.part("progress"), { hidden: video.status !== "in_progress", value: video.progress });

    // The progress makes the address a new one, which the browser must fetch.
    const preview = `${thumbnailUrl(video.id)}&progress=${video.progress}`;
    if (video.status !== "in_progress") this.preview.hidden = true;
    else if (this.preview.complete && this.preview.src !== preview) this.preview.src = preview;

    if (!isCompleted || this.player.src) return;
    Object.assign(this.player, { poster: thumbnailUrl(video.id), src: contentUrl(video.id) });
    Object.assign(this.part(".download"), { href: contentUrl(video.id), download: `${video.id}.mp4` });
  }
}

/** A BatchCard holds the cards of one batch's takes. */
export class BatchCard {
  /** @type {Video[]} */
  takes = [];
  list = make("ul", { className: "cards" });

  /** @param {CardActions} actions */
  constructor(actions) {
    const compare = () => actions.compare(this.takes.filter(({ status }) => status === "completed"));
    // While some takes are unfinished, the button cancels those and keeps the rest.
    const remove = () => actions.delete(this.takes.some(isUnfinished) ? this.takes.filter(isUnfinished) : this.takes);
    this.compare = button("Compare", "compare", compare);
    const buttons = make("div", {}, button("", "delete-all plain", remove), this.compare);
    const heading = make("header", {}, make("h3"), make("p", { className: "quiet count" }), buttons);
    this.element = make("li", { className: "batch" }, heading, this.list);
  }

  /** @param {Card[]} cards */
  update(cards) {
    const inOrder = cards.toSorted((one, other) => (one.video.batch?.number ?? 0) - (other.video.batch?.number ?? 0));
    this.takes = inOrder.map(({ video }) => video);
    const done = this.takes.filter(({ status }) => status === "completed").length;
    const count = cards.length === 1 ? "1 take" : `${cards.length} takes`;
    const prompt = sharedPrompt(this.takes);
    this.element.classList.toggle("one-prompt", prompt !== "");
    this.compare.hidden = done < 2;
    setText("h3", prompt || "Several prompts", this.element);
    setText(".count", done < cards.length ? `${done} of ${count} done` : count, this.element);
    setText(".delete-all", this.takes.some(isUnfinished) ? "Cancel the rest" : "Delete all", this.element);
    setChildren(
      this.list,
      inOrder.map(({ element }) => element),
    );
  }
}

// Gallery polls one page of videos, newest first, and keeps each batch together.

/** @import { Video } from "./api.js" */
/** @import { Actions, CardActions } from "./card.js" */
import { call, isUnfinished, Refusal } from "./api.js";
import { BatchCard, Card } from "./card.js";
import { stateOf } from "./describe.js";
import { attempt, find, messageOf, onClick, setChildren, setText } from "./dom.js";

/** @typedef {{data: Video[], has_more: boolean}} Page */

const PAGE_SIZE = 12;
const LARGEST_PAGE = 100;
const BUSY_POLL_MS = 400;
const IDLE_POLL_MS = 5000;

/**
 * @param {number} limit
 * @param {string | undefined} after
 * @returns {Promise<Page>}
 */
function listVideos(limit, after) {
  return call(`videos?limit=${limit}${after ? `&after=${encodeURIComponent(after)}` : ""}`);
}

/**
 * A page that would end within a batch goes on to the batch's first take.
 * @param {string | undefined} after
 */
async function pageAfter(after) {
  const page = await listVideos(PAGE_SIZE, after);
  for (let last = page.data.at(-1); page.has_more && last?.batch && last.batch.number > 1; last = page.data.at(-1)) {
    const { id, number } = last.batch;
    const next = await listVideos(Math.min(number - 1, LARGEST_PAGE), last.id);
    const stranger = next.data.findIndex(({ batch }) => batch?.id !== id);
    page.data.push(...(stranger < 0 ? next.data : next.data.slice(0, stranger)));
    if (stranger >= 0) break;
    page.has_more = next.has_more;
  }
  return page;
}

export class Gallery {
  /** @type {Map<string, Card>} */
  cards = new Map();
  /** @type {Map<string, BatchCard>} */
  batches = new Map();
  /** @type {Map<string, Video>} These are ticked for comparing, on any page. */
  selected = new Map();
  /** @type {string[]} This has the last video of each page before this one. */
  cursors = [];
  /** @type {Set<string>} */
  awaited = new Set();
  list = find("#gallery", HTMLUListElement);
  newer = find("#newer", HTMLButtonElement);
  older = find("#older", HTMLButtonElement);
  /** Requests are counted, so that a late answer can't replace a newer one. */
  requests = 0;
  timer = 0;

  /** @param {Actions} actions */
  constructor(actions) {
    /** @type {CardActions} */
    this.actions = { ...actions, select: this.select.bind(this), delete: this.delete.bind(this) };
    onClick("#newer", () => this.turnTo(this.cursors.slice(0, -1)));
    onClick("#older", () => {
      const last = [...this.cards.keys()].at(-1);
      if (last && this.older.ariaDisabled !== "true" && last !== this.cursors.at(-1)) {
        this.turnTo([...this.cursors, last]);
      }
    });
    onClick("#selection-compare", () => this.selected.size > 1 && actions.compare([...this.selected.values()]));
    onClick("#selection-clear", () => {
      for (const video of this.selected.values()) this.select(video, false);
      this.focus();
    });
    document.addEventListener("visibilitychange", () => this.refresh());
  }

  focus() {
    find("#gallery-title", HTMLElement).focus({ preventScroll: true });
  }

  /**
   * @param {Video} video
   * @param {boolean} isSelected
   */
  select(video, isSelected) {
    if (isSelected) this.selected.set(video.id, video);
    else this.selected.delete(video.id);
    const card = this.cards.get(video.id);
    if (card) card.box.checked = isSelected;
    const { size } = this.selected;
    find("#selection", HTMLElement).hidden = size === 0;
    find("#selection-compare", HTMLElement).ariaDisabled = String(size < 2);
    setText("#selection-compare", size < 2 ? "Tick one more" : `Compare ${size}`);
  }

  /** @param {Video[]} takes that were just accepted */
  welcome(takes) {
    for (const take of takes) this.follow(take);
    setText("#status", "");
    return this.turnTo([]);
  }

  /**
   * This says so when a video that was unfinished has ended.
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

  /** This shows the page as it is now, and goes on doing so while it can be seen. */
  async refresh() {
    clearTimeout(this.timer);
    const request = ++this.requests;
    await attempt("#gallery-error", async () => {
      const page = await this.fetchPage();
      if (request === this.requests) this.show(page);
    });
    if (request !== this.requests || document.hidden) return;
    const busy = [...this.cards.values()].some((card) => isUnfinished(card.video));
    this.timer = setTimeout(() => this.refresh(), busy ? BUSY_POLL_MS : IDLE_POLL_MS);
  }

  /**
   * This goes back a page if this one is empty, or if the video that it follows is gone.
   * @returns {Promise<Page>}
   */
  async fetchPage() {
    const cursors = this.cursors;
    const after = cursors.at(-1);
    if (!after) return pageAfter(undefined);
    try {
      const page = await pageAfter(after);
      if (page.data.length > 0) return page;
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
    }
    if (cursors === this.cursors) this.cursors = cursors.slice(0, -1);
    return this.fetchPage();
  }

  /** @param {Page} page */
  show({ data, has_more }) {
    const hadFocus = this.list.contains(document.activeElement);
    this.cards = new Map(data.map((video) => [video.id, this.cards.get(video.id) ?? new Card(video, this.actions)]));
    for (const video of data) {
      this.cards.get(video.id)?.update(video, this.selected.has(video.id));
      this.follow(video);
    }
    this.arrange([...this.cards.values()]);
    if (hadFocus && !this.list.contains(document.activeElement)) this.focus();

    const running = data.find(({ status }) => status === "in_progress");
    setText("#to-videos", running ? stateOf(running).replace("about ", "") : "Videos");
    find("#empty", HTMLElement).hidden = data.length > 0;
    find("#pages", HTMLElement).hidden = !has_more && this.cursors.length === 0;
    this.newer.ariaDisabled = String(this.cursors.length === 0);
    this.older.ariaDisabled = String(!has_more);
  }

  /** @param {Card[]} cards */
  arrange(cards) {
    const ids = new Set(cards.flatMap(({ video }) => video.batch?.id ?? []));
    this.batches = new Map([...ids].map((id) => [id, this.batches.get(id) ?? new BatchCard(this.actions)]));
    for (const [id, batch] of this.batches) batch.update(cards.filter(({ video }) => video.batch?.id === id));
    const elements = cards.map((card) => (this.batches.get(card.video.batch?.id ?? "") ?? card).element);
    setChildren(this.list, [...new Set(elements)]);
  }

  /** @param {Video[]} videos */
  async delete(videos) {
    const isOne = videos.length === 1;
    const question = isOne ? "Delete this video for good?" : `Delete these ${videos.length} videos for good?`;
    if (videos.some(({ status }) => status === "completed") && !confirm(question)) return;
    try {
      // The last goes first, so that no take starts only to be cancelled.
      for (const video of videos.toReversed()) {
        await call(`videos/${encodeURIComponent(video.id)}`, { method: "DELETE" });
        this.select(video, false);
      }
      if (videos.every(isUnfinished)) setText("#status", isOne ? "The job is cancelled." : "The jobs are cancelled.");
      else setText("#status", isOne ? "The video is deleted." : "The videos are deleted.");
    } catch (error) {
      setText("#status", messageOf(error));
    }
    await this.refresh();
  }
}

// LoraSearch is a combobox over the server's LoRAs. It is one stop for the Tab key, however many there are.

/** @import { ListedLora } from "./api.js" */
import { find, make } from "./dom.js";

/** @param {ListedLora} lora one that doesn't fit */
export function misfitText(lora) {
  // A reason starts with the file's name, which is shown already.
  const reason = (lora.reason ?? "").replace(/^.*?\.(safetensors|pt|pth|bin|ckpt): /, "");
  return `Doesn't fit: ${reason}`;
}

export class LoraSearch {
  /** @type {ListedLora[]} */
  loras = [];
  /** @type {ListedLora[]} */
  matches = [];
  active = 0;
  input = find("#lora-search", HTMLInputElement);
  list = find("#lora-list", HTMLElement);

  /** @param {(lora: ListedLora) => void} onPick */
  constructor(onPick) {
    this.onPick = onPick;
    this.input.addEventListener("click", () => this.open());
    this.input.addEventListener("input", () => this.open());
    this.input.addEventListener("blur", () => this.close());
    this.input.addEventListener("keydown", (event) => this.press(event));
    // The input keeps the focus, or the list would close before the click.
    this.list.addEventListener("mousedown", (event) => event.preventDefault());
  }

  /** @param {ListedLora[]} loras */
  offer(loras) {
    const sorted = loras.toSorted((one, other) => Number(other.fits) - Number(one.fits));
    this.input.placeholder = loras.length > 1 ? `Search ${loras.length} LoRAs to add one` : "Add a LoRA";
    if (JSON.stringify(sorted) === JSON.stringify(this.loras)) return;
    this.loras = sorted;
    if (!this.list.hidden) this.open();
  }

  open() {
    const words = this.input.value.toLowerCase().split(/\s+/);
    this.matches = this.loras.filter(({ name }) => words.every((word) => name.toLowerCase().includes(word)));
    this.list.replaceChildren(...this.matches.map((lora, index) => this.optionFor(lora, index)));
    if (this.matches.length === 0) this.list.append(make("p", { className: "quiet" }, "No LoRA has such a name."));
    this.list.hidden = false;
    this.input.ariaExpanded = "true";
    this.list.scrollIntoView({ block: "nearest" });
    this.activate(0);
  }

  close() {
    this.list.hidden = true;
    this.input.ariaExpanded = "false";
    this.input.removeAttribute("aria-activedescendant");
  }

  /**
   * @param {ListedLora} lora
   * @param {number} index
   */
  optionFor(lora, index) {
    const option = make("div", { id: `lora-${index}`, role: "option", onclick: () => this.pick(lora) }, lora.name);
    if (lora.experts) option.append(" ", make("span", { className: "badge" }, lora.experts.replace("_", " ")));
    if (!lora.fits) option.append(make("p", { className: "misfit", title: misfitText(lora) }, misfitText(lora)));
    return option;
  }

  /** @param {number} index */
  activate(index) {
    if (this.matches.length === 0) return;
    this.list.children[this.active]?.removeAttribute("aria-selected");
    this.active = (index + this.matches.length) % this.matches.length;
    const option = this.list.children[this.active];
    option.ariaSelected = "true";
    option.scrollIntoView({ block: "nearest" });
    this.input.setAttribute("aria-activedescendant", option.id);
  }

  /** @param {ListedLora} lora */
  pick(lora) {
    this.input.value = "";
    this.close();
    this.onPick(lora);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    if (event.ctrlKey || event.metaKey || event.isComposing) return;
    if (!["ArrowDown", "ArrowUp", "Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === "Escape") this.close();
    else if (this.list.hidden) this.open();
    else if (event.key !== "Enter") this.activate(this.active + (event.key === "ArrowDown" ? 1 : -1));
    else if (this.matches.length > 0) this.pick(this.matches[this.active]);
  }
}

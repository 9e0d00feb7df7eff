// These helpers find and make elements. Text is only ever set as text, and never parsed as HTML.

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} root
 * @returns {T}
 */
export function find(selector, type, root = document) {
  const element = root.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page has no ${selector}`);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
export function make(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/**
 * @param {string} text
 * @param {string} className
 * @param {() => void} onclick
 * @param {string | null} ariaLabel
 */
export function button(text, className, onclick, ariaLabel = null) {
  return make("button", { type: "button", className, onclick, ariaLabel }, text);
}

/**
 * @param {string} selector
 * @param {() => void} action
 * @param {ParentNode} root
 */
export function onClick(selector, action, root = document) {
  find(selector, HTMLElement, root).addEventListener("click", action);
}

/**
 * Text that is the same is left alone, so that it stays selected and is not read out again.
 * @param {string} selector
 * @param {string} text
 * @param {ParentNode} root
 */
export function setText(selector, text, root = document) {
  const element = find(selector, HTMLElement, root);
  if (element.textContent !== text) element.textContent = text;
}

/**
 * A child that is already in its place is not moved, since a move would take its focus away.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function setChildren(parent, children) {
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove();
  children.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
}

/**
 * This tells the form of an edit that was not typed, such as a row that was removed.
 * @param {Element} element
 */
export function reportEdit(element) {
  element.dispatchEvent(new Event("input", { bubbles: true }));
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * This runs an action, and shows its failure or clears the last one.
 * @param {string} selector of the place for errors
 * @param {() => Promise<void>} action
 */
export async function attempt(selector, action) {
  try {
    await action();
    setText(selector, "");
  } catch (error) {
    setText(selector, messageOf(error));
  }
}

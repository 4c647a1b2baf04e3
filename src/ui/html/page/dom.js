// Small helpers over the document. Text only ever goes in as text, so no name can become markup.

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

/**
 * @param {string} text
 * @param {() => void} onClick
 * @param {Record<string, string | number>} attributes
 */
export function button(text, onClick, attributes = {}) {
  const made = element("button", { type: "button", ...attributes }, text);
  made.addEventListener("click", onClick);
  return made;
}

/**
 * A cell that shows a share as text and as a bar.
 * @param {string} tag
 * @param {number} fraction
 */
export function shareCell(tag, fraction) {
  return element(tag, { class: "figure share", style: `--share:${fraction * 100}%` }, `${(fraction * 100).toFixed(2)}%`);
}

/**
 * Clears a canvas and sizes it for the screen.
 * @param {string} id
 * @param {number} height In CSS pixels, as the context then draws.
 */
export function freshCanvas(id, height) {
  const canvas = /** @type {HTMLCanvasElement} */ (byId(id));
  // Browsers refuse very tall canvases.
  const [width, scale] = [canvas.clientWidth, Math.min(devicePixelRatio, 16000 / height)];
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [Math.round(width * scale), Math.round(height * scale)];
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(scale, scale);
  return { context, width };
}

/** @param {string} name A custom property of the style sheet. */
export function themeValue(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(name);
}

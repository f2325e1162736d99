// What the rows of the timeline share: the stretch of time on show, and their canvases.

export const LANE_HEIGHT = 27;

export const view = { from: 0, length: 1 };

/** @param {number} time */
export const fractionAt = (time) => (time - view.from) / view.length;

/** @param {string} name */
export const colourOf = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** @param {HTMLElement} parent @param {number} pixels */
export function addCanvas(parent, pixels) {
  const canvas = document.createElement("canvas");
  [canvas.width, canvas.height] = [pixels * devicePixelRatio, LANE_HEIGHT * devicePixelRatio];
  parent.append(canvas);
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

// The one position that every pane shows: a centre in the model plane, and screen pixels per model pixel.

export const MOST_SCALE = 8;

const clamp = (value, least, most) => Math.min(most, Math.max(least, value));

export class Camera extends EventTarget {
  x = 0;
  y = 0;
  scale = 1;
  // A pane's size on the screen. All panes have the same.
  width = 1;
  height = 1;
  // The pane whose gesture is moving the camera, if any. The others follow.
  driver = null;

  constructor(result) {
    super();
    this.whole = { x: 0, y: 0, width: result.width, height: result.height };
  }

  get view() {
    const [width, height] = [this.width / this.scale, this.height / this.scale];
    return { x: this.x - width / 2, y: this.y - height / 2, width, height };
  }

  toScreen({ x, y, width, height }) {
    const { view, scale } = this;
    return [(x - view.x) * scale, (y - view.y) * scale, width * scale, height * scale];
  }

  fromScreen({ x, y }) {
    return { x: this.view.x + x / this.scale, y: this.view.y + y / this.scale };
  }

  // Sets any of x, y, scale, width and height as given.
  update(values, driver = null) {
    Object.assign(this, values, { driver });
    this.dispatchEvent(new Event("change"));
  }

  moveTo({ x = this.x, y = this.y, scale = this.scale }) {
    this.update({
      x: clamp(x, 0, this.whole.width),
      y: clamp(y, 0, this.whole.height),
      scale: clamp(scale, this.#fitting(this.whole) / 2, MOST_SCALE),
    });
  }

  // Centres a rectangle, so that it fills `share` of a pane.
  show(box, share) {
    this.moveTo({ x: box.x + box.width / 2, y: box.y + box.height / 2, scale: share * this.#fitting(box) });
  }

  home() {
    this.show(this.whole, 0.98);
  }

  pan(across, down) {
    this.moveTo({ x: this.x + across * this.view.width, y: this.y + down * this.view.height });
  }

  zoom(factor) {
    this.moveTo({ scale: this.scale * factor });
  }

  #fitting(box) {
    return Math.min(this.width / box.width, this.height / box.height);
  }
}

// An OpenSeadragon viewer that follows the shared camera, and moves it while the user drags or zooms here.

import { address, authorization } from "../api.js";
import { MOST_SCALE } from "./camera.js";
import { TILE_PX, topLevel } from "./result.js";

const { OpenSeadragon } = window;

export class Picture {
  #images = [];
  #shown = 0;

  // `files` are the layers that can be shown, one at a time. All are kept loaded, so that a flip is instant.
  constructor(element, result, camera, files) {
    this.camera = camera;
    this.viewer = OpenSeadragon({
      element,
      drawer: "canvas", // a browser allows only a few WebGL contexts
      showNavigationControl: false,
      keyboardNavEnabled: false,
      loadTilesWithAjax: true,
      ajaxHeaders: authorization(),
      autoResize: false,
      animationTime: 0.25,
      // Few at a time, so that the coarse tile is on show before the fine ones crowd it out.
      imageLoaderLimit: 3,
      maxTilesPerFrame: 3,
      tileRetryMax: 2,
      minZoomImageRatio: 0.5,
      maxZoomPixelRatio: MOST_SCALE,
      zoomPerScroll: 1.4,
      gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
    });
    const { width, height } = result;
    const maxLevel = topLevel(width, height);
    files.forEach((file, index) => this.viewer.addTiledImage({
      tileSource: {
        width,
        height,
        tileSize: TILE_PX,
        maxLevel,
        minLevel: Math.min(maxLevel, Math.log2(TILE_PX)),
        getTileUrl: (level, x, y) => address(`${result.layerPath(file)}_files/${level}/${x}_${y}.jpeg`),
      },
      opacity: 0,
      success: ({ item }) => {
        // The hidden layer waits for the one on show.
        item.addHandler("fully-loaded-change", ({ fullyLoaded }) => {
          if (index !== this.#shown) return;
          for (const hidden of this.#images.filter((image) => image !== item)) {
            hidden.setPreload(fullyLoaded);
            hidden.update(true); // or it would not notice that the view has moved meanwhile
          }
        });
        this.#images[index] = item;
        this.show(this.#shown);
        this.follow();
      },
    }));

    for (const gesture of ["pointerdown", "wheel"]) {
      element.addEventListener(gesture, () => camera.update({}, this), { capture: true, passive: true });
    }
    this.viewer.addHandler("viewport-change", () => camera.driver === this && this.#drive());
  }

  show(index) {
    this.#shown = index;
    this.#images.forEach((image, each) => image.setOpacity(each === index ? 1 : 0));
  }

  // OpenSeadragon measures in widths of the image.
  follow() {
    const { camera, viewer: { viewport } } = this;
    if (camera.driver === this) return;
    const size = new OpenSeadragon.Point(camera.width, camera.height);
    if (!viewport.getContainerSize().equals(size)) viewport.resize(size, false);
    viewport.zoomTo((camera.scale * camera.whole.width) / camera.width, null, true);
    viewport.panTo(new OpenSeadragon.Point(camera.x, camera.y).divide(camera.whole.width), true);
    this.viewer.forceRedraw();
  }

  #drive() {
    const { camera, viewer: { viewport } } = this;
    const { x, y } = viewport.getCenter(true).times(camera.whole.width);
    camera.update({ x, y, scale: (viewport.getZoom(true) * camera.width) / camera.whole.width }, this);
  }
}

// The whole H&E in small, with the part in view. A click or a drag goes there.

import { blobAddress } from "../api.js";
import { byId } from "../dom.js";
import { TILE_PX, topLevel } from "./result.js";

// Returns a function that loads its picture.
export function setUpNavigator({ result, camera }) {
  const [frame, image, box] = ["navigator", "overview", "in-view"].map(byId);
  const go = (event) => {
    const { x, y, width, height } = frame.getBoundingClientRect();
    camera.moveTo({
      x: ((event.clientX - x) / width) * result.width,
      y: ((event.clientY - y) / height) * result.height,
    });
  };
  frame.onpointerdown = (event) => {
    frame.setPointerCapture(event.pointerId);
    go(event);
  };
  frame.onpointermove = (event) => frame.hasPointerCapture(event.pointerId) && go(event);

  const follow = () => {
    const { x, y, width, height } = camera.view;
    const margins = [y / result.height, 1 - (x + width) / result.width, 1 - (y + height) / result.height, x / result.width];
    box.style.inset = margins.map((share) => `${100 * Math.max(0, share)}%`).join(" ");
    // By convention, 1 µm per pixel is the 10x objective.
    byId("magnification").value = `${+((10 * camera.scale) / result.mpp).toPrecision(2)}×`;
  };
  camera.addEventListener("change", follow);
  follow();

  const level = Math.min(Math.log2(TILE_PX), topLevel(result.width, result.height));
  return async () => (image.src = await blobAddress(`${result.layerPath(result.base)}_files/${level}/0_0.jpeg`));
}

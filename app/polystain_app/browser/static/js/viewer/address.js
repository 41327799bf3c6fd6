// The position in the page's address: x and y in the slide plane, and mpp, the µm per screen pixel.

export function position(result, camera) {
  const { x, y } = result.toSlide({ x: camera.x, y: camera.y });
  return { x, y, mpp: +(result.mpp / camera.scale).toPrecision(4) };
}

export function withPosition(link, place) {
  const url = new URL(link, location.href);
  const fields = new URLSearchParams(url.hash.slice(1));
  for (const [name, value] of Object.entries(place)) fields.set(name, value);
  url.hash = fields;
  return url.href;
}

export function keepPositionInAddress(result, camera) {
  const restore = () => {
    const fields = new URLSearchParams(location.hash.slice(1));
    const [x, y, mpp] = ["x", "y", "mpp"].map((name) => parseFloat(fields.get(name)));
    if (!Number.isFinite(x + y) || !(mpp > 0)) camera.home();
    else camera.moveTo({ ...result.fromSlide({ x, y }), scale: result.mpp / mpp });
  };
  restore();
  addEventListener("hashchange", restore);

  // Browsers limit how often the address may change, so it waits for the movement to end.
  let timer;
  const write = () => history.replaceState(null, "", withPosition(location.href, position(result, camera)));
  camera.addEventListener("change", () => {
    clearTimeout(timer);
    timer = setTimeout(write, 200);
  });
}

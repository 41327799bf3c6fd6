// What is seen, in the page's address: x and y in the slide plane; mpp, the µm per screen pixel; the open panes, by
// their numbers; each one's overlay; and the flip.

const mapKey = (map) => (map ? [map.stain, map.measure].filter(Boolean).join(" ") : "");

export function withView(link, stage) {
  const { result, camera, open, panes, flipped } = stage;
  const url = new URL(link, location.href);
  const token = new URLSearchParams(url.hash.slice(1)).get("token");
  const { x, y } = result.toSlide({ x: camera.x, y: camera.y });
  url.hash = new URLSearchParams({
    ...(token && { token }),
    x,
    y,
    mpp: +(result.mpp / camera.scale).toPrecision(4),
    panes: open.map((pane) => panes.indexOf(pane) + 1),
    ...(open.some((pane) => pane.map) && { overlays: open.map((pane) => mapKey(pane.map)) }),
    ...(flipped && { flip: 1 }),
  });
  return url.href;
}

export function keepViewInAddress(stage) {
  const { result, camera } = stage;
  const restore = () => {
    const fields = new URLSearchParams(location.hash.slice(1));
    const panes = fields.get("panes")?.split(",").map((number) => stage.panes[number - 1]);
    if (panes?.every(Boolean)) {
      const overlays = fields.get("overlays")?.split(",") ?? [];
      panes.forEach((pane, index) => (pane.map = pane.maps.find((map) => mapKey(map) === overlays[index])));
      stage.flipped = fields.has("flip") && Boolean(result.he);
      stage.arrange(panes);
    }
    const [x, y, mpp] = ["x", "y", "mpp"].map((name) => parseFloat(fields.get(name)));
    if (!Number.isFinite(x + y) || !(mpp > 0)) camera.home();
    else camera.moveTo({ ...result.fromSlide({ x, y }), scale: result.mpp / mpp });
  };
  restore();
  addEventListener("hashchange", restore);

  // Browsers limit how often the address may change, so it waits for the movement to end.
  let timer;
  for (const source of [camera, stage]) {
    source.addEventListener("change", () => {
      clearTimeout(timer);
      timer = setTimeout(() => history.replaceState(null, "", withView(location.href, stage)), 200);
    });
  }
}

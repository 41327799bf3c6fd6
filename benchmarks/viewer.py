"""The viewer's timings, as JSON: `python -m benchmarks.viewer [--stack]`. Needs Chromium, and an idle machine."""

import argparse
import json
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.slides import densest_tissue, make_slide
from polystain.geometry import Size
from tests.browser.chromium import chromium
from tests.data import DEMO_SLIDE
from tests.service.harness import Service
from tests.stack.servers import running_stack

SLIDE, TISSUE = Size(16000, 12000), Size(3000, 3000)
"""In µm, and so in the model's pixels."""
STAINS = ("panCK", "CD3")
BROWSER_CONNECTIONS = 6

# Notes when each pane first has a tile drawn into it, counted from the start of the navigation.
WATCH_PANES = """
window.drawn = {};
const draw = CanvasRenderingContext2D.prototype.drawImage;
CanvasRenderingContext2D.prototype.drawImage = function (...given) {
  const pane = this.canvas.closest?.(".surface")?.closest(".pane");
  if (pane) drawn[pane.dataset.pane] ??= performance.now() / 1000;
  return draw.apply(this, given);
};
"""


def first_pictures(job: dict, visits: int) -> dict:
    """Each visit has an empty browser cache. On the first, the gateway has not opened the results either."""
    first, every = [], []
    with chromium() as browser:
        for _ in range(visits):
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.add_init_script(WATCH_PANES)
            page.goto(job["viewer_url"], wait_until="commit")
            page.wait_for_function(f"() => Object.keys(drawn).length > {len(STAINS)}", polling=100)
            times = page.evaluate("Object.values(drawn)")
            first.append(min(times))
            every.append(max(times))
            page.close()
    return {
        "first_picture_first_visit_s": first[0],
        "first_picture_median_s": statistics.median(first),
        "all_panes_median_s": statistics.median(every),
    }


def tile_paths(job: dict, count: int) -> list[str]:
    """Tiles with tissue in them, from all layers and levels. A tile of glass would be cheaper."""
    chance, paths = random.Random(0), []
    layers = [
        ("HE", 1, "jpeg"),
        *((name, 1, "jpeg") for name in STAINS),
        (f"{STAINS[0]}-confidence", 16, "png"),
    ]
    for _ in range(count):
        name, cell_px, format = chance.choice(layers)
        top = (SLIDE.reduced(cell_px).width - 1).bit_length()
        halvings = chance.randrange(top - 7)
        column, row = (chance.randrange(TISSUE.width) // (256 * cell_px << halvings) for _ in range(2))
        paths.append(f"/v1/jobs/{job['id']}/layers/{name}_files/{top - halvings}/{column}_{row}.{format}")
    return paths


def tile_times(service: Service, job: dict, count: int, connections: int) -> dict:
    with service.client(job["viewer_url"].partition("#token=")[2]) as client:

        def fetch(path: str) -> float:
            started = time.perf_counter()
            client.get(path).raise_for_status()
            return 1000 * (time.perf_counter() - started)

        with ThreadPoolExecutor(connections) as pool:
            times = list(pool.map(fetch, tile_paths(job, count)))
    return {"median_ms": statistics.median(times), "p95_ms": statistics.quantiles(times, n=20)[-1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stack", action="store_true", help="on PostgreSQL and S3, not SQLite and a folder")
    parser.add_argument("--visits", type=int, default=5)
    parser.add_argument("--tiles", type=int, default=400)
    options = parser.parse_args()
    with ExitStack() as exits:
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory()))
        env = exits.enter_context(running_stack()).env() if options.stack else None
        service = exits.enter_context(Service(folder, folder, env))
        if options.stack:
            service.start_worker()
        slide = make_slide(folder / "slide.tif", densest_tissue(DEMO_SLIDE), SLIDE, TISSUE)
        job = service.run(slide, model="atlas", stains=",".join(STAINS), qc="warn")
        figures = {
            "set_up": "stack" if options.stack else "embedded",
            **first_pictures(job, options.visits),
            "tile": tile_times(service, job, options.tiles, 1),
            "tile_six_at_once": tile_times(service, job, options.tiles, BROWSER_CONNECTIONS),
        }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()

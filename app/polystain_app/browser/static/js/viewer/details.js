// A job's facts and files.

import { address } from "../api.js";
import { dialog, h, reporting, table } from "../dom.js";
import { bytes, moment, percent } from "../format.js";

// A download is a plain link, so that the browser streams it to disk. That takes a link's token.
export function showDetails(result, job, viewerLink) {
  const { model, slide, region, stains, files } = result.report;
  const facts = [
    ...Object.entries(job.metadata),
    ["Job", job.id],
    ["Finished", moment(job.finished_at)],
    job.expires_at && ["Kept until", moment(job.expires_at)],
    ["Model", `${model.name} ${model.version}, at ${result.mpp} µm/px`],
    ["Slide", `${slide.width} × ${slide.height} px at ${+slide.mpp.toPrecision(4)} µm/px`],
    region && ["Region", `${region.width} × ${region.height} px from ${region.x}, ${region.y}`],
    ...stains.flatMap(({ name, mean_confidence: mean, confidence_basis: basis, positive_mm2: area, positive_fraction: share }) => [
      mean !== null && [name, `Mean confidence ${mean.toFixed(2)}, from ${basis.join(", ").replaceAll("_", " ")}`],
      area != null && [name, `Virtually positive: ${+area.toPrecision(3)} mm², ${percent(share)} of the tissue`],
    ]),
  ];
  const download = (file) => h("a", {
    href: "#",
    onclick: reporting(async (event) => {
      event.preventDefault();
      const token = new URLSearchParams((await viewerLink()).split("#")[1]).get("token");
      h("a", { href: address(`${result.filePath(file)}?${new URLSearchParams({ token })}`), download: file.name }).click();
    }),
  }, file.name);
  dialog("Details and files",
    h("dl", null, facts.filter(Boolean).map(([name, value]) => [h("dt", null, name), h("dd", null, value)])),
    table(["File", "Size"], [{ name: "report.json" }, ...files].map((file) => [download(file), file.bytes && bytes(file.bytes)]))).classList.add("wide");
}

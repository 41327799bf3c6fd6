// A job's facts and files.

import { address } from "../api.js";
import { dialog, h, table } from "../dom.js";
import { bytes, moment } from "../format.js";

// A download is a plain link, so that the browser streams it to disk. That takes the link's token.
export function showDetails(result, token) {
  const { job, report: { model, slide, region, stains, files } } = result;
  const facts = [
    ...Object.entries(job.metadata),
    ["Job", job.id],
    ["Finished", moment(job.finished_at)],
    ["Kept until", moment(job.expires_at)],
    ["Model", `${model.name} ${model.version}, at ${result.mpp} µm/px`],
    ["Slide", `${slide.width} × ${slide.height} px at ${+slide.mpp.toPrecision(4)} µm/px`],
    region && ["Region", `${region.width} × ${region.height} px from ${region.x}, ${region.y}`],
    ...stains.map(({ name, mean_confidence: mean, confidence_basis: basis }) =>
      mean !== null && [name, `Mean confidence ${mean.toFixed(2)}, from ${basis.join(", ").replaceAll("_", " ")}`]),
  ];
  const download = (file) =>
    h("a", { href: address(`${result.filePath(file)}?${new URLSearchParams({ token })}`), download: file.name }, file.name);
  dialog("Details and files",
    h("dl", null, facts.filter(Boolean).map(([name, value]) => [h("dt", null, name), h("dd", null, value)])),
    table(["File", "Size"], files.map((file) => [download(file), bytes(file.bytes)]))).classList.add("wide");
}

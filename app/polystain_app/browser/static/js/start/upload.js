// Sending a slide in parts. A part that fails on the way is sent again, so a broken connection costs one part.

import { Refusal, address, authorization, json, send } from "../api.js";
import { pause } from "../dom.js";

const TRIES = 12;

export async function persistently(attempt, signal) {
  for (let tried = 1; ; tried++) {
    signal?.throwIfAborted();
    try {
      return await attempt();
    } catch (error) {
      if (!error.transient || tried === TRIES) throw error;
      await pause(tried);
    }
  }
}

// fetch can't report an upload's progress.
function putPart(path, part, onprogress, signal) {
  const request = new XMLHttpRequest();
  const abort = () => request.abort();
  return new Promise((resolve, reject) => {
    request.open("PUT", address(path));
    request.responseType = "json";
    for (const header of Object.entries(authorization())) request.setRequestHeader(...header);
    request.upload.onprogress = ({ loaded }) => onprogress(loaded);
    request.onloadend = () =>
      (request.status === 200 ? resolve() : reject(signal.reason ?? new Refusal(request.status, request.response)));
    signal.addEventListener("abort", abort);
    request.send(part);
  }).finally(() => signal.removeEventListener("abort", abort));
}

// Resolves to the slide's record. The file's name, which can be a patient's, is never sent.
export async function uploadSlide(file, onprogress, signal) {
  const upload = await json("v1/uploads", { method: "POST", body: { bytes: file.size, keep: false } });
  const path = `v1/uploads/${upload.id}`;
  try {
    for (let start = 0, number = 1; start < file.size; start += upload.part_bytes, number++) {
      const part = file.slice(start, start + upload.part_bytes);
      await persistently(() => putPart(`${path}/parts/${number}`, part, (sent) => onprogress(start + sent), signal), signal);
    }
  } catch (error) {
    // If this fails too, the service sweeps the upload away later.
    send(path, { method: "DELETE" }).catch(() => {});
    throw error;
  }
  return persistently(() => json(`${path}/complete`, { method: "POST" }));
}

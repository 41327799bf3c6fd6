// Sending a slide in parts. A part that fails on the way is sent again, so a broken connection costs one part.

import { Refusal, address, authorization, json, send } from "../api.js";
import { pause } from "../dom.js";

const TRIES = 12;
const UNREADABLE = "This file can't be read: it was moved, changed or unplugged after it was chosen. Drop it again.";

export async function persistently(attempt, signal, onsilence) {
  for (let tried = 1; ; tried++) {
    signal?.throwIfAborted();
    try {
      return await attempt();
    } catch (error) {
      if (!error.transient || tried === TRIES) throw error;
      onsilence?.();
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
// `onprogress` gets the bytes that have gone, or null while the service doesn't answer.
export async function uploadSlide(file, onprogress, signal) {
  const trying = (attempt) => persistently(attempt, signal, () => onprogress(null));
  const upload = await trying(() => json("v1/uploads", { method: "POST", body: { bytes: file.size, keep: false } }));
  const path = `v1/uploads/${upload.id}`;
  try {
    for (let start = 0, number = 1; start < file.size; start += upload.part_bytes, number++) {
      const part = await file.slice(start, start + upload.part_bytes).arrayBuffer().catch(() => {
        throw Object.assign(new Error(UNREADABLE), { final: true });
      });
      await trying(() => putPart(`${path}/parts/${number}`, new Blob([part]), (sent) => onprogress(start + sent), signal));
    }
  } catch (error) {
    // If this fails too, the service sweeps the upload away later.
    send(path, { method: "DELETE" }).catch(() => {});
    throw error;
  }
  onprogress(file.size);
  return persistently(() => json(`${path}/complete`, { method: "POST" }));
}

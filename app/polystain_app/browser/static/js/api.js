// Requests to the gateway, with the link's token if the page was opened by one, or else the API key.

import { h } from "./dom.js";
import { sentence } from "./format.js";

// Relative to this file, so that the pages also work under a proxy's path prefix.
const ROOT = new URL("../../", import.meta.url);
const KEY_ITEM = "polystain.key";

export const address = (path) => new URL(path, ROOT).href;
export const linkToken = new URLSearchParams(location.hash.slice(1)).get("token");

// The job's or study's id, at the end of the page's path.
export const subjectId = location.pathname.split("/").pop();

export const apiKey = {
  get: () => localStorage.getItem(KEY_ITEM),
  set: (key) => localStorage.setItem(KEY_ITEM, key),
  forget: () => localStorage.removeItem(KEY_ITEM),
};

export const authorization = (credential = linkToken ?? apiKey.get()) => ({
  Authorization: `Bearer ${credential}`,
});

export class Refusal extends Error {
  // `status` is 0 if no reply came.
  constructor(status, problem) {
    const silence = status ? `the service answered with status ${status}` : "the service can't be reached";
    super(sentence(problem?.detail ?? silence));
    this.status = status;
    this.code = problem?.code;
  }

  get transient() {
    return [0, 429, 502, 503, 504].includes(this.status);
  }
}

export async function send(path, { body, credential, headers, ...options } = {}) {
  const request = new Request(address(path), {
    ...options,
    body: body && JSON.stringify(body),
    headers: { ...authorization(credential), ...(body && { "Content-Type": "application/json" }), ...headers },
  });
  const response = await fetch(request).catch(() => {
    throw new Refusal(0);
  });
  if (!response.ok) throw new Refusal(response.status, await response.json().catch(() => null));
  return response;
}

export const json = async (path, options) => (await send(path, options)).json();

export const bitmap = async (path) =>
  createImageBitmap(await (await send(path)).blob(), { colorSpaceConversion: "none" });

// An address for an <img> or <a>, which can't send a header themselves.
export const blobAddress = async (path) => URL.createObjectURL(await (await send(path)).blob());

export async function save(path, name) {
  h("a", { href: await blobAddress(path), download: name }).click();
}

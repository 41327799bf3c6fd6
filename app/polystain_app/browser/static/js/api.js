// Requests to the gateway, with the link's token if the page was opened by one, or else the API key.

import { h } from "./dom.js";
import { sentence } from "./format.js";
import { linkToken, session } from "./session.js";

// Relative to this file, so that the pages also work under a proxy's path prefix.
const ROOT = new URL("../../", import.meta.url);

export const address = (path) => new URL(path, ROOT).href;

// The job's or study's id, at the end of the page's path.
export const subjectId = location.pathname.split("/").pop();

export const authorization = (credential = session.credential) => ({ Authorization: `Bearer ${credential}` });

// A service that hangs must not look like one that has nothing new to say.
export const promptly = () => ({ signal: AbortSignal.timeout(20000) });

export class Refusal extends Error {
  // `status` is 0 if no reply came.
  constructor(status, problem) {
    const silence = status ? `the service answered with status ${status}` : "the service can't be reached";
    super(sentence(problem?.detail ?? silence));
    this.status = status;
    this.code = problem?.code;
  }

  // Whether the same request would always be refused.
  get final() {
    return [413, 415, 422].includes(this.status);
  }

  get transient() {
    return [0, 429, 502, 503, 504].includes(this.status);
  }
}

// Once the person is signed out, the page is empty and about to reload, so nothing more is handed to it.
async function received(promise) {
  const [{ status, value }] = await Promise.allSettled([promise]);
  if (session.ended) await new Promise(() => {});
  if (status === "rejected") throw new Refusal(0);
  return value;
}

export async function send(path, { body, credential, headers, ...options } = {}) {
  const request = new Request(address(path), {
    ...options,
    body: body && JSON.stringify(body),
    headers: { ...authorization(credential), ...(body && { "Content-Type": "application/json" }), ...headers },
  });
  const response = await received(fetch(request));
  if (response.status === 401 && !credential && !linkToken) session.signOut();
  if (!response.ok) throw new Refusal(response.status, await received(response.json()).catch(() => null));
  return response;
}

export const json = async (path, options) => received((await send(path, options)).json());

export const bitmap = async (path) =>
  createImageBitmap(await (await send(path)).blob(), { colorSpaceConversion: "none" });

// An address for an <img> or <a>, which can't send a header themselves.
export const blobAddress = async (path) => URL.createObjectURL(await (await send(path)).blob());

export async function save(path, name) {
  h("a", { href: await blobAddress(path), download: name }).click();
}

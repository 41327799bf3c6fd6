// Asking for the API key, which this browser then keeps until its user signs out.

import { Refusal, apiKey, json, linkToken, send } from "./api.js";
import { dialog, h, submitting } from "./dom.js";

// Resolves to whether a valid key was given.
export function askForKey({ required = false } = {}) {
  return new Promise((resolve) => {
    const problem = h("p.problem", { role: "alert" });
    const input = h("input", { type: "password", name: "key", required: true, autocomplete: "off" });
    const onsubmit = submitting(async () => {
      const key = input.value.trim();
      try {
        await send("v1/jobs?limit=1", { credential: key });
      } catch (error) {
        const unreachable = error instanceof Refusal && error.status !== 401;
        problem.textContent = unreachable ? error.message : "This key is unknown or revoked.";
        return;
      }
      apiKey.set(key);
      box.close("signed in");
    });
    const box = dialog("Sign in", h("form.stack", { onsubmit },
      h("label.field", null, "API key", input),
      h("p.hint", null, "Your administrator has it. This browser keeps it until you sign out."),
      problem,
      h("button.primary", { type: "submit" }, "Sign in")));
    box.classList.toggle("required", required);
    box.addEventListener("close", () => {
      resolve(Boolean(box.returnValue) || (required && askForKey({ required })));
    });
    input.focus();
  });
}

// A page's first request. Without a link, it asks for a key until it has one that works.
export async function firstRequest(path) {
  for (;;) {
    if (!linkToken && !apiKey.get()) await askForKey({ required: true });
    try {
      return await json(path);
    } catch (error) {
      if (linkToken || error.status !== 401) throw error;
      apiKey.forget();
    }
  }
}

// Asking for the API key, which this browser then keeps until its user signs out.

import { Refusal, json, promptly, send } from "./api.js";
import { byId, dialog, fill, h, submitting } from "./dom.js";
import { linkToken, session, storedKey } from "./session.js";

// Resolves to whether a valid key was given.
export function askForKey({ required = false } = {}) {
  return new Promise((resolve) => {
    const problem = h("p.problem", { role: "alert" });
    const input = h("input", { type: "password", name: "key", required: true, autocomplete: "off" });
    const onsubmit = submitting(async () => {
      const key = input.value.trim();
      await send("v1/project", { credential: key }).catch((error) => {
        throw error instanceof Refusal && error.status !== 401 ? error : new Error("This key is unknown or revoked.");
      });
      storedKey.set(key);
      box.close("signed in");
    }, problem);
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

// A page's first request. Without a link, it needs a key, and the page's header then names that key's project.
export async function firstRequest(path) {
  if (!linkToken) {
    if (!storedKey.get()) await askForKey({ required: true });
    session.begin();
    const { name } = await json("v1/project", promptly());
    fill(byId("account"), h("span.project", null, "Project ", h("strong", null, name)),
      h("button", { onclick: () => session.signOut() }, "Sign out"));
  }
  return json(path, promptly());
}

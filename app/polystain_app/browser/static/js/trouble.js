// Faults that stay at the top of the page until they are mended.

import { byId, fill, h, pause } from "./dom.js";

const RETRY_SECONDS = 3;
const troubles = new Map();

// Without words, the trouble of that name is over.
export function trouble(name, words) {
  if (troubles.get(name) === words) return;
  if (words) troubles.set(name, words);
  else troubles.delete(name);
  fill(byId("trouble"), [...new Set(troubles.values())].map((each) => h("p", null, each)));
}

// Resolves once `attempt` has worked. Until then the page says `words`, and why.
export async function untilMended(words, attempt) {
  for (;;) {
    try {
      const result = await attempt();
      trouble(attempt);
      return result;
    } catch (error) {
      trouble(attempt, `${words} ${error.message} Trying again.`);
      await pause(RETRY_SECONDS);
    }
  }
}

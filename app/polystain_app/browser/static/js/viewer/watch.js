// Keeps asking for the job, so that the page never shows as live what has been deleted, corrected or locked.

import { json, promptly, subjectId } from "../api.js";
import { byId, fill, h, pause } from "../dom.js";
import { moment } from "../format.js";
import { jobProgress, jobTitle, noProgress, unfinished } from "../jobstate.js";
import { firstRequest } from "../signin.js";
import { trouble } from "../trouble.js";

const PATH = `v1/jobs/${subjectId}`;
const IDLE_SECONDS = 5;
const GONE = {
  404: "It has been deleted, or it belongs to another project.",
  410: "It was kept for the usual time, and has been deleted. Send the slide again to get a new result.",
};

export const say = (headline, ...body) => fill(byId("message"), h(".card", null, h("h2", null, headline), body));

export function sayWhyNot(error) {
  for (const part of document.querySelectorAll("[data-with-result], dialog")) part.remove();
  byId("trouble").hidden = true;
  say(GONE[error.status] ? "This job is gone" : "This job can't be shown", h("p", null, GONE[error.status] ?? error.message));
}

function name(job) {
  byId("title").textContent = jobTitle(job);
  byId("subtitle").textContent = moment(job.created_at);
  return job;
}

export const freshJob = async (query = "") => name(await json(PATH + query, promptly()));

// Null while the service doesn't answer.
async function askAgain(query) {
  try {
    const job = await freshJob(query);
    trouble("job");
    return job;
  } catch (error) {
    if (error.status >= 400 && error.status < 429) throw error;
    trouble("job", `${error.message} This page may be out of date. Trying again.`);
    return null;
  }
}

export async function finishedJob() {
  let job = name(await firstRequest(PATH));
  while (!job || unfinished(job)) {
    say("The stains are on their way", job ? jobProgress(job) : noProgress());
    if (!job) await pause(2);
    job = await askAgain("?wait=1");
  }
  return job;
}

// Ends only by an error. `onanswer` is called whenever the service has answered.
export async function watchJob(onanswer) {
  for (;;) {
    await pause(IDLE_SECONDS);
    if (!document.hidden && await askAgain()) onanswer();
  }
}

// The viewer page: waits for its job, then builds the panes and connects the controls.

import { json, linkToken, subjectId } from "../api.js";
import { byId, fill, h, pause, reporting } from "../dom.js";
import { moment } from "../format.js";
import { failure, jobProgress, jobTitle, unfinished } from "../jobstate.js";
import { showLink } from "../share.js";
import { firstRequest } from "../signin.js";
import { keepPositionInAddress, position, withPosition } from "./address.js";
import { showDetails } from "./details.js";
import { setUpDoubts } from "./doubts.js";
import { Feedback } from "./feedback.js";
import { setUpKeys, showKeys } from "./keyboard.js";
import { setUpOverlays } from "./legend.js";
import { setUpNavigator } from "./navigator.js";
import { Result } from "./result.js";
import { Stage } from "./stage.js";
import { showVerdicts } from "./verdicts.js";

const say = (headline, ...body) => fill(byId("message"), h(".card", null, h("h2", null, headline), body));

async function finishedJob() {
  const path = `v1/jobs/${subjectId}`;
  let job = await firstRequest(path);
  byId("title").textContent = jobTitle(job);
  byId("subtitle").textContent = `${job.stains.join(", ")} · ${moment(job.created_at)}`;
  while (unfinished(job)) {
    say("The stains are on their way", jobProgress(job));
    job = await json(`${path}?wait=1`).catch(async (error) => {
      if (!error.transient) throw error;
      await pause(3);
      return job;
    });
  }
  return job;
}

function setUpPaneChoice(stage) {
  const buttons = stage.panes.map((pane) => h("button", { onclick: () => stage.toggle(pane) }, pane.name));
  fill(byId("pane-choice"), buttons);
  stage.addEventListener("change", () => {
    byId("flip").ariaPressed = stage.flipped;
    stage.panes.forEach((pane, index) => {
      buttons[index].ariaPressed = pane.open;
      buttons[index].ariaDisabled = !stage.mayToggle(pane);
    });
  });
}

function show(result) {
  byId("message").remove();
  for (const part of document.querySelectorAll("[data-with-result]")) part.hidden = false;
  showVerdicts(result.report);
  const stage = new Stage(byId("panes"), result);
  const { camera } = stage;
  keepPositionInAddress(result, camera);
  setUpPaneChoice(stage);
  const nextOverlay = setUpOverlays(stage);
  const stepDoubts = setUpDoubts(stage);
  const feedback = new Feedback(stage);
  setUpKeys(stage, { nextOverlay, stepDoubts, feedback });

  const link = linkToken ? location.href : result.job.viewer_url;
  const token = new URLSearchParams(link.split("#")[1]).get("token");
  const clicks = {
    flip: () => stage.flip(),
    doubt: () => stepDoubts(1),
    pin: () => feedback.begin(),
    "zoom-in": () => camera.zoom(2),
    "zoom-out": () => camera.zoom(0.5),
    home: () => camera.home(),
    details: () => showDetails(result, token),
    keys: showKeys,
    share: () => showLink("Share this view", withPosition(link, position(result, camera)),
      "Whoever has this link can see this job at this position, and change nothing, until the link expires."),
  };
  for (const [id, action] of Object.entries(clicks)) byId(id).onclick = reporting(action);
  reporting(() => Promise.all([setUpNavigator(stage), feedback.load()]))();
}

try {
  const job = await finishedJob();
  if (job.report) show(await Result.open(job));
  else if (job.error) say("This job failed", h("p", null, failure(job.error)), h("p.hint", null, job.id));
  else say("This job was canceled");
} catch (error) {
  if (!byId("message")) throw error;
  say("This job can't be shown", h("p", null, error.message));
}

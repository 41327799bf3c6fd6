// The viewer page: waits for its job, then builds the panes and connects the controls.

import { address } from "../api.js";
import { byId, fill, h, reporting } from "../dom.js";
import { failure } from "../jobstate.js";
import { linkToken } from "../session.js";
import { showLink } from "../share.js";
import { untilMended } from "../trouble.js";
import { keepViewInAddress, withView } from "./address.js";
import { showDetails } from "./details.js";
import { Doubts } from "./doubts.js";
import { Feedback } from "./feedback.js";
import { setUpKeys, showKeys } from "./keyboard.js";
import { setUpOverlays } from "./legend.js";
import { setUpNavigator } from "./navigator.js";
import { Result } from "./result.js";
import { Stage } from "./stage.js";
import { showVerdicts } from "./verdicts.js";
import { finishedJob, freshJob, say, sayWhyNot, watchJob } from "./watch.js";

// A link's holder has only that link. A key gets a new one each time, for as long as it holds.
const viewerLink = async () => (linkToken ? location.href : (await freshJob()).viewer_url);

function setUpPaneChoice(stage) {
  const buttons = stage.panes.map((pane) => h("button", { onclick: () => stage.toggle(pane) }, pane.name));
  fill(byId("pane-choice"), buttons);
  stage.addEventListener("change", () => {
    byId("flip").ariaPressed = stage.flipped;
    stage.panes.forEach((pane, index) => (buttons[index].ariaPressed = pane.open));
  });
  stage.changed();
}

function show(result) {
  fill(byId("message"));
  for (const part of document.querySelectorAll("[data-with-result]")) part.hidden = false;
  // `polystain view` shows a folder: it keeps no notes, and its links work on this computer only.
  const { local } = result.job;
  if (local) byId("share").hidden = byId("feedback").hidden = true;
  if (local || !linkToken) {
    Object.assign(byId("all-jobs"), { hidden: false, href: address(local ? `#token=${linkToken}` : "") });
    document.querySelector(".brand").href = byId("all-jobs").href;
  }
  byId("flip").hidden = !result.he;
  showVerdicts(result.job);
  const stage = new Stage(byId("panes"), result);
  const { camera } = stage;
  setUpPaneChoice(stage);
  const nextOverlay = setUpOverlays(stage);
  stage.arrange();
  keepViewInAddress(stage);
  const doubts = new Doubts(stage);
  const feedback = local ? null : new Feedback(stage);
  setUpKeys(stage, { nextOverlay, doubts, feedback });

  const clicks = {
    flip: () => stage.flip(),
    doubt: () => doubts.step(1),
    "doubt-back": () => doubts.step(-1),
    "doubt-clear": () => doubts.clear(),
    pin: () => feedback.begin(),
    "zoom-in": () => camera.zoom(2),
    "zoom-out": () => camera.zoom(0.5),
    home: () => camera.home(),
    details: async () => showDetails(result, await freshJob(), viewerLink),
    keys: showKeys,
    share: async () => showLink("Share this view", withView(await viewerLink(), stage), "see this job as you see it now, and change nothing"),
  };
  for (const [id, action] of Object.entries(clicks)) byId(id).onclick = reporting(action);
  untilMended("The overview did not load.", setUpNavigator(stage));
  feedback?.load();
  return stage;
}

try {
  const job = await finishedJob();
  if (job.report?.files.some(({ kind }) => kind === "he" || kind === "stain")) {
    const stage = show(await Result.open(job));
    await watchJob(() => stage.open.forEach((pane) => pane.mend()));
  } else if (job.error) say(job.report ? "No stain was delivered" : "This job failed", h("p", null, failure(job)), h("p.hint", null, job.id));
  else say("This job was canceled", h("p", null, "It has no result. Send the slide again to get one."));
} catch (error) {
  sayWhyNot(error);
}

// The list of jobs, kept up to date while the page is visible.

import { json, promptly } from "../api.js";
import { byId } from "../dom.js";
import { unfinished } from "../jobstate.js";
import { trouble } from "../trouble.js";
import { Entry } from "./entry.js";

const PAGE = 20;
const MOST_PER_REQUEST = 200;
const BUSY_POLL_MS = 1000;
const IDLE_POLL_MS = 5000;
const TYPING_MS = 250;

export class JobList {
  #entries = new Map();
  #wanted = history.state?.wanted ?? PAGE;
  #timer;
  #round = 0;

  constructor() {
    byId("search").oninput = () => {
      this.#wanted = PAGE;
      this.#refreshIn(TYPING_MS);
    };
    byId("more").onclick = () => {
      this.#wanted += PAGE;
      this.refresh();
    };
    document.addEventListener("visibilitychange", () => document.hidden || this.refresh());
    // Back returns to the same search and place. An accession number stays out of the address.
    const { search = "", top = 0 } = history.state ?? {};
    byId("search").value = search;
    byId("jobs").addEventListener("click", () =>
      history.replaceState({ search: byId("search").value, wanted: this.#wanted, top: scrollY }, ""));
    this.refresh().then(() => scrollTo({ top }));
  }

  async refresh() {
    const round = ++this.#round;
    const search = byId("search").value.trim();
    try {
      const { jobs, more } = await this.#fetch(search);
      // A slow reply to an earlier search must not replace a later one's.
      if (round !== this.#round) return;
      trouble("jobs");
      this.#show(jobs);
      byId("more").hidden = !more;
      const none = search ? `No accession number or slide label holds “${search}”.` : "No jobs yet. Drop a slide to begin.";
      byId("jobs-note").textContent = jobs.length ? "" : none;
      this.#refreshIn(jobs.some(unfinished) ? BUSY_POLL_MS : IDLE_POLL_MS);
    } catch (error) {
      if (round !== this.#round) return;
      trouble("jobs", `The list of jobs is out of date. ${error.message} Trying again.`);
      this.#entries.forEach((entry) => entry.outdate());
      this.#refreshIn(3 * BUSY_POLL_MS);
    }
  }

  #refreshIn(milliseconds) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => document.hidden || this.refresh(), milliseconds);
  }

  async #fetch(search) {
    const jobs = [];
    let cursor;
    do {
      const query = new URLSearchParams({
        limit: Math.min(MOST_PER_REQUEST, this.#wanted - jobs.length),
        ...(search && { q: search }),
        ...(cursor && { cursor }),
      });
      const page = await json(`v1/jobs?${query}`, promptly());
      jobs.push(...page.data);
      cursor = page.next_cursor;
    } while (cursor && jobs.length < this.#wanted);
    return { jobs, more: Boolean(cursor) };
  }

  #show(jobs) {
    const list = byId("jobs");
    const entries = new Map(jobs.map(({ id }) => [id, this.#entries.get(id) ?? new Entry(() => this.refresh())]));
    for (const [id, { element }] of this.#entries) if (!entries.has(id)) element.remove();
    this.#entries = entries;
    jobs.forEach((job, index) => {
      const entry = entries.get(job.id);
      entry.update(job);
      if (list.children[index] !== entry.element) list.insertBefore(entry.element, list.children[index] ?? null);
    });
  }
}

// The reader's state, and their actions on the way to the server. An action stays in the browser's storage
// until the server has answered it, and is sent again under the same name, which the server counts once.

import { get, pause, post, randomName } from "./api.js";

const POLL_MS = 1500;
const RETRY_MS = 1000;
const STALL_MS = 600;

export class Session {
  state = null;
  /** The failure of the last request, until one succeeds. */
  trouble = null;
  /** Whether the oldest action in the outbox has waited for too long. */
  stalled = false;
  outbox = [];
  #sent = 0;
  #polls = 0;
  #sending = false;
  #otherTabs = new BroadcastChannel("histobench");

  /**
   * `onState(state, how)` gets each new state. `how.asked` says that it answers this page's own actions,
   * `how.stalled` that the answer came late, and `how.refused` that one of them was not recorded.
   */
  constructor({ onState, onChange, onRefused }) {
    Object.assign(this, { onState, onChange, onRefused });
    this.#otherTabs.onmessage = () => this.#poll();
    document.addEventListener("visibilitychange", () => document.hidden || this.#poll());
  }

  get busy() {
    return this.outbox.length > 0;
  }

  get signedOut() {
    return this.trouble?.status === 401;
  }

  get #prefix() {
    return `histobench/${this.state.project.id}/${encodeURIComponent(this.state.reader)}/`;
  }

  async run() {
    for (; ; await pause(POLL_MS)) await this.#poll();
  }

  act(action, details = {}) {
    const guard = ["finish", "take_back"].includes(action) ? {} : { unless_handed_in: true };
    const body = { action, request: randomName(), step: this.state.step, ...guard, ...details };
    // A key each, so that two windows cannot overwrite each other's.
    const key = `${this.#prefix}${Date.now()}-${String(++this.#sent).padStart(9, "0")}-${body.request}`;
    let kept = true;
    try {
      localStorage.setItem(key, JSON.stringify(body));
    } catch {
      kept = false; // the storage is full, and the action is only in memory
    }
    this.outbox.push({ key, body, kept });
    this.#send();
  }

  async #poll() {
    if (this.busy) return;
    const [sent, poll] = [this.#sent, ++this.#polls];
    const answer = await get("state").then(
      (state) => ({ state, trouble: null }),
      (trouble) => ({ trouble }),
    );
    if (this.#sent !== sent || this.#polls !== poll) return; // a later request has overtaken this one
    const first = this.state === null;
    Object.assign(this, answer);
    if (first && this.state) this.#restore();
    if (this.busy) return this.#send();
    if (answer.state) this.onState(this.state, {});
    this.onChange();
  }

  #restore() {
    const keys = Object.keys(localStorage)
      .filter((key) => key.startsWith(this.#prefix))
      .sort();
    const stored = keys.map((key) => ({ key, body: JSON.parse(localStorage.getItem(key)), kept: true }));
    this.outbox = stored.filter(({ body }) => body); // another window may just have sent one
  }

  async #send() {
    this.onChange();
    if (this.#sending) return;
    this.#sending = true;
    const how = { asked: true, stalled: this.trouble !== null, refused: false };
    const stall = () => {
      this.stalled = how.stalled = true;
      this.onChange();
    };
    while (this.busy) {
      const { key, body } = this.outbox[0];
      const timer = setTimeout(stall, STALL_MS);
      try {
        this.state = await post(body).catch((failure) => this.#afterRefusal(failure, body, how));
        Object.assign(this, { trouble: null, stalled: false });
        localStorage.removeItem(key);
        this.outbox.shift();
        this.onChange();
      } catch (failure) {
        this.trouble = failure;
        stall();
        await pause(RETRY_MS);
      }
      clearTimeout(timer);
    }
    this.#sending = false;
    this.onState(this.state, how);
    this.#otherTabs.postMessage("changed");
  }

  async #afterRefusal(failure, body, how) {
    if (!failure.final) throw failure;
    const state = await get("state");
    how.refused = true;
    this.onRefused(failure, body);
    return state;
  }
}

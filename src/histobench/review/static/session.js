// The reader's state, and their actions on the way to the server. An action stays in the browser's storage
// until the server has answered it, and is sent again under the same name, which the server counts once.

import { get, post, randomName } from "./api.js";

const POLL_MS = 2000;
const RETRY_MS = 1000;
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export class Session {
  state = null;
  trouble = null;
  outbox = [];
  #sent = 0;
  #sending = false;

  constructor({ onState, onChange, onRefused }) {
    Object.assign(this, { onState, onChange, onRefused });
  }

  get busy() {
    return this.outbox.length > 0 || this.trouble !== null;
  }

  get #prefix() {
    return `histobench/${this.state.project.id}/${encodeURIComponent(this.state.reader)}/`;
  }

  async run() {
    for (;; await pause(POLL_MS)) if (!this.outbox.length) await this.#poll();
  }

  act(action, details = {}) {
    const body = { action, request: randomName(), step: this.state.step, ...details };
    // A key each, so that two windows cannot overwrite each other's.
    const key = `${this.#prefix}${Date.now()}-${String(++this.#sent).padStart(9, "0")}-${body.request}`;
    try {
      localStorage.setItem(key, JSON.stringify(body));
    } catch {
      // The storage is full. The action is still in memory, and closing the page asks first.
    }
    this.outbox.push({ key, body });
    this.#send();
  }

  async #poll() {
    const sentBefore = this.#sent;
    try {
      const state = await get("state");
      if (this.#sent !== sentBefore) return; // an action has overtaken this answer
      const first = this.state === null;
      Object.assign(this, { state, trouble: null });
      if (first) this.#restore();
      if (this.outbox.length) return await this.#send();
      this.onState(state, { asked: first });
    } catch (failure) {
      if (this.#sent === sentBefore) this.trouble = failure;
    }
    this.onChange();
  }

  #restore() {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(this.#prefix)).sort();
    this.outbox = keys.map((key) => ({ key, body: JSON.parse(localStorage.getItem(key)) }));
  }

  async #send() {
    this.onChange();
    if (this.#sending) return;
    this.#sending = true;
    let refused = false;
    while (this.outbox.length) {
      const { key, body } = this.outbox[0];
      try {
        this.state = await post(body).catch(async (failure) => {
          if (!failure.final) throw failure;
          const state = await get("state");
          refused = true;
          this.onRefused(failure, body);
          return state;
        });
        this.trouble = null;
        localStorage.removeItem(key);
        this.outbox.shift();
      } catch (failure) {
        this.trouble = failure;
        this.onChange();
        await pause(RETRY_MS);
      }
    }
    this.#sending = false;
    this.onState(this.state, { asked: !refused, refused });
    this.onChange();
  }
}

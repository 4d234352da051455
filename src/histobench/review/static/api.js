// The token comes after the # of the link, which a browser never sends. It then leaves the address bar,
// where a colleague at the same screen could read it.

if (location.hash.length > 1) {
  sessionStorage.setItem("histobench-token", location.hash.slice(1).replace(/\W/g, ""));
  history.replaceState(null, "", location.pathname);
}
addEventListener("hashchange", () => location.reload());
const token = sessionStorage.getItem("histobench-token") ?? "";

export class Failure extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  /** Whether the server has judged the request, so that sending it again is of no use. */
  get final() {
    return [409, 422].includes(this.status);
  }
}

async function request(path, read, waitMs, body) {
  if (!token) throw new Failure("Open the link that you were sent. This address alone does not say who you are.", 401);
  let response;
  try {
    response = await fetch(`api/v1/${path}`, {
      method: body ? "POST" : "GET",
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(waitMs),
    });
    if (response.ok) return await read(response);
  } catch {
    throw new Failure("The server does not answer.", 0);
  }
  const { detail } = await response.json().catch(() => ({}));
  throw new Failure(detail ?? `The server answers with error ${response.status}.`, response.status);
}

export const get = (path, waitMs = 10_000) => request(path, (response) => response.json(), waitMs);
export const post = (action) => request("actions", (response) => response.json(), 10_000, action);

export function randomName() {
  return Array.from(crypto.getRandomValues(new Uint32Array(4)), (part) => part.toString(36)).join("-");
}

/** The pictures used last. One that failed is asked for again after `retry`. */
export class Pictures {
  #entries = new Map();

  constructor(limit, onChange) {
    Object.assign(this, { limit, onChange });
  }

  /** An entry that holds a `bitmap` or a `failure` once the server has answered. */
  want(path) {
    const entry = this.#entries.get(path) ?? this.#load(path);
    this.#entries.delete(path);
    this.#entries.set(path, entry);
    if (this.#entries.size > this.limit) this.#entries.delete(this.#entries.keys().next().value);
    return entry;
  }

  retry() {
    const failed = [...this.#entries].filter(([, entry]) => entry.failure);
    for (const [path] of failed) this.#entries.delete(path);
    if (failed.length) this.onChange();
  }

  #load(path) {
    const entry = {};
    request(path, async (response) => createImageBitmap(await response.blob()), 120_000)
      .then((bitmap) => (entry.bitmap = bitmap), (failure) => (entry.failure = failure))
      .then(this.onChange);
    return entry;
  }
}

// Requests to the server. The token comes after the # of the link, which a browser never sends. It then leaves the
// address bar, where a colleague at the same screen could read it.

if (location.hash.length > 1) {
  sessionStorage.setItem("histobench-token", location.hash.slice(1).replace(/\W/g, ""));
  history.replaceState(null, "", location.pathname);
}
addEventListener("hashchange", () => location.reload());
const token = sessionStorage.getItem("histobench-token") ?? "";

export class Failure extends Error {
  /** `damaged` says that the server answers, and cannot read the image. */
  constructor(message, status, damaged = false) {
    super(message);
    Object.assign(this, { status, damaged });
  }

  /** Whether the server has judged the request, so that sending it again is of no use. */
  get final() {
    return [403, 404, 409, 422].includes(this.status);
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
  const { detail, damaged } = await response.json().catch(() => ({}));
  // An answer with no reason is a proxy's, and no judgement of the server's.
  throw detail ? new Failure(detail, response.status, damaged) : new Failure("The server does not answer.", 0);
}

export const get = (path, waitMs = 10_000) => request(path, (response) => response.json(), waitMs);
export const post = (action) => request("actions", (response) => response.json(), 10_000, action);
export const getPicture = (path) =>
  request(path, async (response) => createImageBitmap(await response.blob()), 120_000);
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function randomName() {
  return Array.from(crypto.getRandomValues(new Uint32Array(4)), (part) => part.toString(36)).join("-");
}

// Calls to the server. Paths are relative, so that a proxy may serve all this under a prefix.

export class Refusal extends Error {
  constructor(problem) {
    super(problem.detail);
    this.code = problem.code;
  }
}

/** Sends a file as it is, and any other body as JSON. */
export async function send(method, path, body, signal) {
  const key = sessionStorage.apiKey;
  const response = await fetch(`v1/${path}`, {
    method,
    signal,
    cache: "no-store",
    headers: key ? { authorization: `Bearer ${key}` } : {},
    body: body instanceof Blob ? body : JSON.stringify(body),
  });
  if (response.ok) return response;
  const unknown = { detail: `The server answered ${response.status}.` };
  throw new Refusal(await response.json().catch(() => unknown));
}

export async function call(method, path, body) {
  return (await send(method, path, body)).json();
}

/** The data of each server-sent event. `EventSource` cannot send a key. */
export async function* events(path, signal) {
  const response = await send("GET", path, undefined, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
    }
  }
}

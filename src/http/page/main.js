// The page's state: a key, a session and a job. The first two last as long as the tab.

import { Refusal, call, events, send } from "./api.js";
import { byId, count, exponential, fill, size } from "./dom.js";
import { showServer, showSession } from "./panels.js";
import { plot } from "./plot.js";

const POLL_MS = 1000;
const IDLE_TIMEOUT_S = 1800;
const UNREACHABLE = "The server does not answer";

/** The job that the plot shows: its path, and how to stop following it. */
let followed;
/** Whether a dropped file is being solved. Its job is then the one to follow. */
let isSolving = false;

const sessionPath = () => `sessions/${encodeURIComponent(sessionStorage.session)}`;

function notify(text) {
  byId("notice").hidden = !text;
  fill("notice", text ?? "");
}

function useSession(id, isOwn) {
  Object.assign(sessionStorage, { session: id, isOwn: isOwn ? "yes" : "" });
  followed?.stop.abort();
  followed = undefined;
  byId("save").hidden = true;
  fill("job", "A running job's residual shows here.");
  plot([]);
}

async function openSession() {
  const { id } = await call("POST", "sessions", { idle_timeout_s: IDLE_TIMEOUT_S }).catch((error) => {
    // The server's own limit is shorter still.
    if (error.code === "invalid_value") return call("POST", "sessions");
    throw error;
  });
  useSession(id, true);
}

async function refresh() {
  const [id, path] = [sessionStorage.session, sessionPath()];
  const paths = id ? ["info", path, `${path}/transfers`] : ["info"];
  const answers = await Promise.allSettled(paths.map((path) => call("GET", path)));
  if (id !== sessionStorage.session) return;
  const [info, session, report] = answers.map((answer) => answer.value);
  const failure = answers.find((answer) => answer.reason)?.reason;
  const isLocked = failure?.code === "unauthorized";
  byId("unlock").hidden = !isLocked;
  document.querySelector("main").hidden = !info;
  byId("end").hidden = !(session && sessionStorage.isOwn);
  if (info) showServer(info, session);
  showSession(session, report);
  if (isLocked) return notify(sessionStorage.apiKey && "The server does not know that key.");
  if (failure?.code === "no_session") useSession("");
  if (failure) throw failure;
  const newest = session?.jobs.at(-1);
  if (newest && !isSolving && followed?.job !== `${path}/jobs/${newest}`) {
    follow(path, newest).catch(complain);
  }
}

function complain(error) {
  if (error.name === "AbortError") return;
  notify(error instanceof Refusal ? error.message : `${UNREACHABLE} (${error.message})`);
}

/** Plots a job until it ends. It only peeks, so the result waits for whoever started the job. */
async function follow(path, id) {
  followed?.stop.abort();
  const mine = (followed = { job: `${path}/jobs/${id}`, stop: new AbortController() });
  let [history, solve] = [[], ""];
  byId("cancel").hidden = false;
  byId("save").hidden = true;
  try {
    for await (const event of events(`${mine.job}/events?peek=true`, mine.stop.signal)) {
      const { repeat, step, iteration, residual } = event.progress ?? event;
      if (residual !== undefined) {
        if (solve !== `${repeat} ${step}`) [history, solve] = [[], `${repeat} ${step}`];
        history.push([iteration, residual]);
      }
      plot(history);
      const where = residual === undefined
        ? `repeat ${repeat + 1}, step ${step + 1}`
        : `iteration ${iteration}, residual ${exponential(residual)}`;
      fill("job", `Job ${id}, ${event.state ?? "running"}: ${event.error?.detail ?? where}`);
    }
  } finally {
    if (followed === mine || !followed) byId("cancel").hidden = true;
  }
}

/** A name from the file's, under which nothing of the session's is overwritten. */
function freeName(file, entries) {
  const stem = file.name.split(".")[0].replace(/[^\w-]/g, "_").slice(0, 100) || "A";
  const taken = new Set(entries.map(({ name }) => name.split(".")[0]));
  let name = stem;
  for (let number = 2; taken.has(name); number++) name = `${stem}-${number}`;
  return name;
}

async function solveFile(file) {
  if (!sessionStorage.session) await openSession();
  const path = sessionPath();
  const matrix = freeName(file, (await call("GET", path)).entries);
  const [b, out] = [`${matrix}.b`, `${matrix}.x`];
  fill("job", `Sending ${file.name}, ${size(file.size)}`);
  const { entry } = await call("PUT", `${path}/matrices/${matrix}/file`, file);
  await call("PUT", `${path}/arrays/${b}`, { shape: [entry.shape[0]], fill: 1 });
  const steps = [{ op: "solve", matrix, b, out, history: true }];
  const { id } = await call("POST", `${path}/jobs`, { steps });
  await follow(path, id);

  const { result, error } = await call("GET", `${path}/jobs/${id}`);
  const figures = result?.results[0] ?? error?.result;
  if (figures?.history) plot([...figures.history.entries()]);
  if (!result) return;
  const { status, iterations, method, preconditioner, relative_residual } = figures;
  const how = `${count(iterations, "iteration")} of ${method}, preconditioner ${preconditioner}`;
  fill("job", `${file.name} ${status}: ${how}, residual ${exponential(relative_residual)}`);
  byId("save").hidden = false;
  byId("save").onclick = act(() => save(`${path}/arrays/${out}/file`, `${out}.npy`));
}

async function take(file) {
  if (!file) return;
  if (isSolving) throw new Refusal({ detail: "A file is being solved: wait, or cancel its job." });
  isSolving = true;
  try {
    await solveFile(file);
  } catch (error) {
    fill("job", `${file.name} was not solved.`);
    throw error;
  } finally {
    isSolving = false;
  }
}

async function save(path, download) {
  const href = URL.createObjectURL(await (await send("GET", path)).blob());
  Object.assign(document.createElement("a"), { href, download }).click();
  URL.revokeObjectURL(href);
}

/** A handler that shows what went wrong, or else the new state. */
function act(work) {
  return (event) => {
    event?.preventDefault();
    notify();
    (async () => work(event))().then(refresh).catch(complain);
  };
}

/** An id may come after `#`, which a browser sends to nobody. It does not stay in the address. */
function attachFromAddress() {
  if (location.hash.length < 2) return;
  useSession(location.hash.slice(1));
  history.replaceState(null, "", location.pathname);
}

byId("unlock").onsubmit = act(({ target }) => {
  sessionStorage.apiKey = byId("key").value.trim().replace(/[^!-~]/g, "?");
  target.reset();
});
byId("attach").onsubmit = act(({ target }) => {
  useSession(target.elements.session.value.trim());
  target.reset();
});
byId("open").onclick = act(openSession);
byId("end").onclick = act(async () => {
  const path = sessionPath();
  useSession("");
  await call("DELETE", path);
});
byId("cancel").onclick = act(() => call("DELETE", followed.job));
byId("file").onchange = act(({ target }) => {
  const [file] = target.files;
  target.value = "";
  return take(file);
});
window.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
window.ondragleave = () => document.body.classList.remove("dragging");
window.ondrop = act(({ dataTransfer }) => {
  window.ondragleave();
  return take(dataTransfer.files[0]);
});
window.onhashchange = act(attachFromAddress);

plot([]);
attachFromAddress();
for (;;) {
  // Looking at a session keeps it from expiring, so a hidden tab does not look.
  if (!document.hidden) {
    const wasUnreachable = byId("notice").textContent.startsWith(UNREACHABLE);
    await refresh().then(() => wasUnreachable && notify(), complain);
  }
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}

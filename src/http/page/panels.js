// The totals, the present table, the recent calls and the waste.

import { byId, count, duration, element, fill, size } from "./dom.js";

const MOST_ROWS = 500;
const MOST_TRANSFERS = 4;
const WASTE = { repeated_inline: "sent inline again", round_trip: "fetched and sent back unchanged" };

const code = (text) => element("code", "", text);
const tag = (text, tint = "") => element("span", `tag ${tint}`, text);
const cell = (...children) => element("td", "", ...children);
const number = (text) => element("td", "number", text);

function share(part, fraction) {
  part.style.width = fraction > 0 ? `max(2px, ${100 * fraction}%)` : "0";
  return part;
}

function wholeRow(text) {
  const only = element("td", "empty", text);
  only.colSpan = 6;
  return element("tr", "", only);
}

function fillRows(id, items, row, ifNone) {
  const rows = items.slice(0, MOST_ROWS).map(row);
  if (items.length > MOST_ROWS) rows.push(wholeRow(`and ${items.length - MOST_ROWS} more`));
  fill(id, ...(rows.length ? rows : [wholeRow(ifNone)]));
}

export function showServer(info, session) {
  const { used, limit } = info.memory;
  const own = session?.memory.used ?? 0;
  byId("device").hidden = false;
  fill("device", [info.device, info.model, `v${info.version}`].filter(Boolean).join(" · "));
  fill("memory", size(used), element("span", "note", ` of ${size(limit)}`));
  fill("memory-note", `${size(own)} in this session · ${count(info.sessions, "session")} open`);
  share(byId("memory-own"), own / limit);
  share(byId("memory-others"), (used - own) / limit);
}

/** Both are absent until there is a session. */
export function showSession(session, report) {
  const totals = report?.totals;
  for (const [id, traffic] of [["up", totals?.host_to_device], ["down", totals?.device_to_host]]) {
    fill(id, size(traffic?.bytes ?? 0));
    fill(`${id}-note`, count(traffic?.copies ?? 0, "copy", "copies"));
  }
  fill("kept", size(totals?.present.bytes ?? 0));
  fill("kept-note", `${count(totals?.present.hits ?? 0, "look-up")} that copied nothing`);

  const invitation = "Attach to a session, open a new one, or drop a file.";
  fillRows("entries", session?.entries ?? [], entryRow, session ? "Nothing is present." : invitation);
  const calls = report?.recent.toReversed() ?? [];
  const most = Math.max(1, ...calls.map(({ stats }) => amounts(stats).reduce((a, b) => a + b)));
  fillRows("calls", calls, (call) => callRow(call, most), "No call has used the device.");
  const waste = report?.waste.slice(0, MOST_ROWS).map(wasteItem) ?? [];
  fill("waste", ...(waste.length ? waste : [element("li", "note", "No needless transfer so far.")]));
}

function entryRow({ name, kind, dtype, shape, origin, bytes, holds, in_use, of, caches, details }) {
  const hasOrigin = kind === "view" || origin.some((start) => start !== 0);
  const ranges = shape.map((length, axis) => `${origin[axis]}:${origin[axis] + length}`);
  const notes = [
    in_use > 0 && tag("in use", "up"),
    of && tag(`of ${of}`),
    details?.entries >= 0 && tag(count(details.entries, "entry", "entries")),
    details?.layout && tag(details.layout),
    details?.degree && tag(`degree ${details.degree}`),
    ...caches.map((cache) => tag(`${cache.kind} ${size(cache.bytes)}`, "kept")),
  ];
  return element(
    "tr",
    "",
    cell(code(name)),
    cell(kind, element("span", "note", kind === "group" ? "" : `\u00a0${dtype}`)),
    cell(code(hasOrigin ? ranges.join(", ") : shape.join(" × "))),
    number(kind === "view" ? "–" : size(bytes)),
    number(String(holds)),
    cell(...notes.filter(Boolean)),
  );
}

const amounts = (stats) => [stats.host_to_device, stats.device_to_host, stats.present].map((t) => t.bytes);

function callRow({ call, succeeded, stats }, most) {
  const largest = stats.transfers.toSorted((a, b) => b.bytes - a.bytes);
  const transfers = largest.slice(0, MOST_TRANSFERS).map(({ direction, what, reason, bytes }) => {
    const [arrow, tint] = direction === "host_to_device" ? ["↑", "up"] : ["↓", "down"];
    return tag(`${arrow} ${what} ${size(bytes)} ${reason}`, reason === "control" ? "" : tint);
  });
  if (largest.length > MOST_TRANSFERS) transfers.push(tag(`${largest.length - MOST_TRANSFERS} more`));
  const tints = ["up", "down", "kept"];
  const parts = amounts(stats).map((bytes, at) => share(element("span", tints[at]), bytes / most));
  const meter = element("div", "meter", ...parts);
  meter.title = `${size(stats.present.bytes)} were present`;
  return element(
    "tr",
    "",
    cell(code(call), ...(succeeded ? [] : [" ", tag("failed", "bad")])),
    cell(...(transfers.length ? transfers : [element("span", "note", "nothing")])),
    cell(meter),
    number(duration(stats.time_ms.total)),
  );
}

function wasteItem({ kind, what, times, bytes, advice }) {
  const finding = ` ${WASTE[kind] ?? kind}, ${count(times, "time")}`;
  const cure = advice.split("`").map((part, at) => (at % 2 ? code(part) : part));
  return element("li", "", tag(size(bytes), "bad"), code(what), finding, element("p", "note", ...cure));
}

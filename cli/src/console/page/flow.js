// The live picture: sources, queries and destinations, with a line wherever rows pass.

import { count, counted, duration, h, phase, streamPage, sum, svg } from "./dom.js";

const SOURCES_SHOWN = 8;
const REST = "…";
const MOVING_MS = 5000;
const moves = new Map();

// Whether a stream has had an event in the last few seconds.
function isMoving(name, stream) {
  const [events, last] = [sum(Object.values(stream?.events ?? {})), moves.get(name)];
  if (events !== last?.events) moves.set(name, { events, at: last ? Date.now() : 0 });
  return Date.now() - moves.get(name).at < MOVING_MS;
}

const node = (id, href, title, state, detail, more) =>
  h(
    href ? "a" : "div",
    { class: "node", "data-node": id, href },
    h("span", { class: "title" }, title),
    phase(state),
    h("span", { class: "quiet" }, detail),
    more,
  );

function streamNode({ status, kinds }, name) {
  const [source, stream] = [status.sources[name], status.streams[name]];
  const loading = source?.phase === "loading";
  const progress = loading && h("progress", { max: source.expected, value: source.expected && source.loaded });
  const detail = loading
    ? `${count(source.loaded)}${source.expected ? ` of ${count(source.expected)}` : ""} read`
    : `${kinds[name] ?? "stream"} · ${counted(stream?.rows ?? 0, "row")}`;
  return node(name, streamPage(name), name, (source ?? stream)?.phase ?? "starting", detail, progress);
}

// Those that feed a query or a sync are always shown, then those that need watching, then the largest objects.
function chooseSources({ status, kinds }, names, needed) {
  const watched = (name) => ["loading", "failing"].includes(status.sources[name]?.phase);
  const rank = (name) => [needed.has(name), watched(name), kinds[name] === "object", status.streams[name]?.rows ?? 0];
  const ranked = names.toSorted((a, b) => rank(b).map((x, at) => x - rank(a)[at]).find(Boolean) ?? 0);
  return names.filter((name) => needed.has(name) || ranked.indexOf(name) < SOURCES_SHOWN);
}

export function flow(overview) {
  const { status, kinds } = overview;
  const all = [...new Set([...Object.keys(status.sources), ...Object.keys(status.streams)])].sort();
  const queries = all.filter((name) => kinds[name] === "query" || status.streams[name]?.inputs.length);
  const feeds = [
    ...queries.flatMap((name) => status.streams[name].inputs.map((input) => [input, name])),
    ...Object.entries(status.syncs).map(([name, sync]) => [sync.from, `sync:${name}`]),
  ];
  const deliveries = Object.entries(status.targets).flatMap(([name, target]) =>
    target.streams.map((stream) => [stream, `target:${name}`]),
  );
  const sources = all.filter((name) => !queries.includes(name));
  const shown = chooseSources(overview, sources, new Set(feeds.map(([from]) => from)));
  const rest = sources.filter((name) => !shown.includes(name));
  const restLoading = rest.some((name) => status.sources[name]?.phase === "loading");
  const restRows = counted(sum(rest.map((name) => status.streams[name]?.rows ?? 0)), "row");

  const targets = Object.entries(status.targets).map(([name, target]) => {
    const delay = target.lag > 0 || target.latency_ms == null ? `${count(target.lag)} behind` : `${duration(target.latency_ms)} delay`;
    return node(`target:${name}`, null, name, target.phase, `${target.kind} · ${count(target.written)} written · ${delay}`);
  });
  const syncs = Object.entries(status.syncs).map(([name, sync]) => {
    const detail = sync.held ? `${count(sync.held)} held` : `${count(sync.rejected)} set aside`;
    return node(`sync:${name}`, "#/syncs", name, sync.phase, `into HubSpot · ${detail}`);
  });
  const column = (title, nodes, none) =>
    h("div", { class: "column" }, h("h3", {}, title), h("div", {}, nodes.length ? nodes : h("p", { class: "quiet" }, none)));
  const more = rest.length ? [node(REST, "#/streams", counted(rest.length, "more stream"), restLoading ? "loading" : "live", restRows)] : [];
  const lines = svg("svg", { class: "lines", "aria-hidden": "true" });
  const picture = h(
    "div",
    { class: "flow" },
    lines,
    column("Sources", [...shown.map((name) => streamNode(overview, name)), ...more], "Nothing is read yet."),
    column("Queries", queries.map((name) => streamNode(overview, name)), "No queries."),
    column("Destinations", [...targets, ...syncs], "Topics only."),
  );
  const edges = new Map();
  for (const [stream, to] of [...deliveries, ...feeds]) {
    const from = rest.includes(stream) ? REST : stream;
    const moving = isMoving(stream, status.streams[stream]) || edges.get(`${from} ${to}`)?.moving;
    edges.set(`${from} ${to}`, { from, to, moving });
  }
  new ResizeObserver(() => lines.replaceChildren(...drawn(picture, edges.values()))).observe(picture);
  return picture;
}

function curve([x1, y1], [x2, y2]) {
  // A query over a query is in the same column, so its line bows out to the right.
  const bend = x2 > x1 ? (x1 + x2) / 2 : x1 + 36;
  return `C${bend},${y1} ${bend},${y2} ${x2},${y2}`;
}

function* drawn(picture, edges) {
  const origin = picture.getBoundingClientRect();
  const at = (x, y) => [x - origin.left, y - origin.top];
  const boxes = new Map([...picture.querySelectorAll(".node")].map((n) => [n.dataset.node, n.getBoundingClientRect()]));
  const queries = picture.querySelectorAll(".column > div")[1].getBoundingClientRect();
  for (const { from, to, moving } of edges) {
    const [start, end] = [boxes.get(from), boxes.get(to)];
    if (!start || !end) continue;
    const kind = to.startsWith("target:") ? "delivery" : "feed";
    const first = at(start.right, start.top + start.height / 2);
    const last = at(end.left > start.right ? end.left : end.right, end.top + end.height / 2);
    // A line that skips the queries passes above them, so that it does not seem to touch one.
    const lane = queries.top + (kind === "delivery" ? 8 : 22);
    const [enter, leave] = [at(queries.left, lane), at(queries.right, lane)];
    const skips = start.right < queries.left && end.left > queries.right;
    const route = skips ? `${curve(first, enter)}L${leave}${curve(leave, last)}` : curve(first, last);
    yield svg("path", { class: moving ? `${kind} moving` : kind, d: `M${first}${route}` });
  }
}

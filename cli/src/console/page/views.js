// The pages. Each takes what the API answered and returns elements.

import { chart, throughput } from "./chart.js";
import { card, clock, count, counted, duration, h, moment, phase, problem, quiet, streamPage, sum, table } from "./dom.js";
import { flow } from "./flow.js";

const OPS = { r: "loaded", c: "created", u: "updated", d: "deleted" };
const opened = new Map();

export function overviewPage(overview) {
  const { status, history } = overview;
  return [
    Object.entries(status.problems).map(([subject, error]) => problem(error, subject)),
    card("Flow", flow(overview)),
    h(
      "div",
      { class: "cards" },
      card("Throughput", chart(throughput(history), "events a second")),
      card("Lag", chart(history.map((sample) => [sample.at_ms, sample.lag]), "messages behind")),
      card("API calls today", budget(overview)),
    ),
  ];
}

function budget({ budget, budget_error }) {
  if (!budget) return budget_error ? problem(budget_error) : quiet("No call has been made yet.");
  const purposes = Object.entries(budget.spent).sort((a, b) => b[1] - a[1]);
  const spent = sum(purposes.map(([, calls]) => calls));
  const bar = ([purpose, calls]) => [h("span", {}, purpose), h("progress", { max: spent, value: calls }), h("span", {}, count(calls))];
  return [
    h("p", { class: "figure" }, h("strong", {}, count(spent)), ` of ${count(budget.allowed)}`, h("span", {}, `resets ${clock(budget.resets_ms)}`)),
    h("div", { class: "bars" }, purposes.map(bar)),
  ];
}

export function streamsPage({ status, kinds, now_ms }) {
  const row = ([name, kind]) => {
    const [source, stream] = [status.sources[name], status.streams[name]];
    const read = source?.phase === "loading" ? `${count(source.loaded)} so far` : source?.last_poll_ms && `${duration(now_ms - source.last_poll_ms)} ago`;
    const events = sum(Object.values(stream?.events ?? {}));
    return [h("a", { href: streamPage(name) }, name), kind, phase((source ?? stream)?.phase ?? "done"), stream?.rows, events, read];
  };
  return card("Streams", table(["Stream", "Kind", "Phase", "#Rows", "#Events since start", "Read"], Object.entries(kinds).map(row)));
}

function eventItem(event, at) {
  const value = (text, kind) => (text == null ? h("span", { class: "quiet" }, "null") : h(kind, {}, text));
  const values = event.values.map(({ column, before, after }) => [column, value(before, "del"), value(after, "ins")]);
  const what = event.reason ?? OPS[event.op];
  const toggle = (click) => opened.set(event.version, !click.currentTarget.parentNode.open);
  return h(
    "details",
    { open: opened.get(event.version) ?? (at < 5 && values.length < 9) },
    h("summary", { id: `event-${event.version}`, onclick: toggle }, h("span", { class: `op ${event.op}` }, what), h("code", {}, event.key), h("time", {}, moment(event.at_ms))),
    values.length ? table(["Column", "Before", "After"], values) : quiet("The values of an erased record are not shown."),
  );
}

export function streamDetail({ status }, name, stream) {
  const columns = stream.columns.map((column) => [column.name, column.key ? `${column.type}, key` : column.type]);
  return [
    h("h1", {}, name),
    h("p", { class: "quiet" }, `${stream.kind} · ${counted(status.streams[name]?.rows ?? 0, "row")} · topic `, h("code", {}, stream.topic)),
    stream.unreadable && problem(stream.unreadable),
    h(
      "div",
      { class: "split" },
      card("Latest events", stream.events.length ? stream.events.map(eventItem) : quiet("None yet.")),
      card(counted(columns.length, "column"), table(["Name", "Type"], columns)),
    ),
  ];
}

export function syncsPage({ status }) {
  const headings = ["Started", "#Took", "#Received", "#Created", "#Updated", "#Removed", "#Unchanged", "#Set aside", "#Held", "#Calls"];
  const figures = ["received", "created", "updated", "removed", "unchanged", "set_aside", "held", "calls"];
  const row = (run) => [moment(run.started_ms), duration(run.finished_ms - run.started_ms), ...figures.map((name) => run[name])];
  const cards = Object.entries(status.syncs).map(([name, sync]) =>
    card(
      [name, " ", phase(sync.phase)],
      h("p", { class: "quiet" }, "From ", h("a", { href: streamPage(sync.from) }, sync.from), ` · ${count(sync.lag)} behind · ${count(sync.rejected)} set aside`),
      sync.held > 0 && problem({ message: `${counted(sync.held, "row")} held`, hint: `Release them with: spoke approve ${name}` }),
      sync.runs.length ? table(headings, sync.runs.toReversed().map(row)) : quiet("It has not run yet."),
    ),
  );
  return cards.length ? cards : card("Syncs", quiet("Nothing is written into HubSpot. Add a [syncs.NAME] section to the settings."));
}

export function rejectsPage({ counts, rows }) {
  if (!counts.length) return card("Rejects", quiet("No rows are set aside."));
  const total = sum(counts.map((kind) => kind.rows));
  return [
    card(`${counted(total, "row")} set aside`, table(["Source", "Code", "#Rows"], counts.map((kind) => [kind.source, kind.code, kind.rows]))),
    card(
      rows.length < total ? `${count(rows.length)} of them` : "Rows",
      table(["Source", "Key", "Column", "Value", "Reason"], rows.map((row) => [row.source, row.key, row.column, row.value, row.reason])),
      quiet("Each is tried again when it changes, or with: spoke rejects --retry"),
    ),
  ];
}

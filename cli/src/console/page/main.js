// Fetches what the current page needs every two seconds, and shows it.

import { card, h, phase, problem } from "./dom.js";
import { overviewPage, rejectsPage, streamDetail, streamsPage, syncsPage } from "./views.js";

const REFRESH_MS = 2000;
const [main, notice] = [document.querySelector("main"), document.querySelector("#notice")];
let [timer, round] = [undefined, 0];
let rejects = { seen: undefined };

async function api(path) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`api/${path}`, { headers: token ? { Authorization: `Bearer ${token}` } : {} });
  const body = await response.json();
  if (!response.ok) throw { ...body, status: response.status };
  return body;
}

async function page(overview, [section, name]) {
  if (section === "streams" && name) return streamDetail(overview, decodeURIComponent(name), await api(`streams/${name}`));
  if (section === "streams") return streamsPage(overview);
  if (section === "syncs") return syncsPage(overview);
  if (section !== "rejects") return overviewPage(overview);
  // Listing rejects reads their whole topic, so it is done only when they have changed.
  const seen = JSON.stringify(overview.status.streams.rejects ?? null);
  if (seen !== rejects.seen) rejects = { seen, answer: await api("rejects") };
  return rejectsPage(rejects.answer);
}

function showHeader({ name, stages }, section) {
  document.title = `${name} · Spoke`;
  document.querySelector("#name").textContent = name;
  const light = (stage) => {
    const running = stages.filter((other) => other === stage).length;
    return running ? phase("live", running > 1 ? `${running} ${stage}s` : stage) : phase("done", `no ${stage}`);
  };
  document.querySelector("#stages").replaceChildren(...["reader", "processor", "writer"].map(light));
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
}

// Replaces the page without losing the reader's place in it.
function show(content) {
  const focused = document.activeElement;
  const same = (other) => (focused.id ? other.id === focused.id : other.href && other.href === focused.href);
  const hadFocus = main.contains(focused);
  const scrolled = [...main.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  main.replaceChildren(...h("div", {}, content).childNodes);
  main.querySelectorAll(".scroll").forEach((box, at) => (box.scrollLeft = scrolled[at] ?? 0));
  if (hadFocus) [...main.querySelectorAll("a, summary")].find(same)?.focus({ preventScroll: true });
}

function askForToken() {
  const field = h("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
  const submit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", field.value.trim());
    refresh();
  };
  const form = h("form", { onsubmit: submit }, h("label", {}, "The value of SPOKE_CONSOLE_TOKEN", field), h("button", {}, "Open"));
  show(card("This console needs its token", sessionStorage.getItem("token") && problem({ message: "That token was not accepted." }), form));
  field.focus();
}

async function refresh({ moved = true } = {}) {
  clearTimeout(timer);
  const [mine, route] = [++round, location.hash.split("/").slice(1)];
  try {
    if (moved || (!document.hidden && getSelection().isCollapsed)) {
      const overview = await api("overview");
      const content = await page(overview, route);
      if (mine !== round) return;
      showHeader(overview, route[0] ?? "");
      notice.replaceChildren();
      show(content);
    }
  } catch (error) {
    if (mine !== round) return;
    if (error.status === 401) return askForToken();
    if (moved) show([]);
    notice.replaceChildren(problem(error.status ? error : { message: "Spoke is not answering. What you see may be out of date.", detail: error.message }));
  }
  timer = setTimeout(() => refresh({ moved: false }), REFRESH_MS);
}

addEventListener("hashchange", () => refresh());
refresh();

// Keeps the page's `data-live` regions current, without disturbing whoever is reading them.

const POLL_MS = 1000;
// Relative times age, and approvals expire, without any event.
const REFRESH_MS = 30000;
// However slow a page is, refreshing it takes at most a fifth of the time.
const REST_FACTOR = 4;

const main = document.querySelector("main");
const toggle = document.getElementById("live");
const regions = (page) => [...page.querySelectorAll("[data-live]")];
const served = new Map(regions(document).map((region) => [region.id, region.innerHTML]));
let pulse = main.dataset.pulse;
let refreshedAt = Date.now();
let paused = false;

function show(state) {
  if (!toggle) return;
  toggle.dataset.state = state;
  toggle.querySelector("span").textContent = state;
}

function replace(region, fresh) {
  const focusable = () => [...region.querySelectorAll("a, button, summary, [tabindex]")];
  const identity = (element) => element.id || element.getAttribute("href") || element.textContent;
  const focused = region.contains(document.activeElement) && document.activeElement;
  const twins = () => focusable().filter((element) => identity(element) === identity(focused));
  const place = focused ? twins().indexOf(focused) : -1;
  const scrolled = [...region.querySelectorAll(".scroll")].map((box) => [box.scrollLeft, box.scrollTop]);

  served.set(region.id, fresh.innerHTML);
  region.replaceChildren(...fresh.childNodes);

  region.querySelectorAll(".scroll").forEach((box, index) => box.scrollTo(...(scrolled[index] ?? [0, 0])));
  if (place >= 0) (twins()[place] ?? twins()[0])?.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.href);
  if (response.status >= 500) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (page.querySelector("main").dataset.status !== main.dataset.status) return location.replace(location.pathname + location.search);
  for (const fresh of regions(page)) {
    const region = document.getElementById(fresh.id);
    if (region && served.get(fresh.id) !== fresh.innerHTML) replace(region, fresh);
  }
}

async function poll() {
  const response = await fetch("/pulse");
  if (response.status === 401) return location.assign("/");
  if (!response.ok) throw new Error(response.statusText);
  const latest = await response.text();
  const due = latest !== pulse || Date.now() - refreshedAt > REFRESH_MS;
  if (due && !("still" in main.dataset) && getSelection().isCollapsed) {
    await refresh();
    [pulse, refreshedAt] = [latest, Date.now()];
  }
}

async function follow() {
  const started = Date.now();
  if (!paused && !document.hidden) {
    const state = await poll().then(() => "live", () => "offline");
    if (!paused) show(state);
  }
  setTimeout(follow, Math.max(POLL_MS, Math.min(REFRESH_MS, REST_FACTOR * (Date.now() - started))));
}

toggle?.addEventListener("click", () => {
  paused = !paused;
  show(paused ? "paused" : "live");
});
if (toggle || main.dataset.status === "503") setTimeout(follow, POLL_MS);

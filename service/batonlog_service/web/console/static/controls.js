// The keyboard and the few buttons that need a script. Pages work without it.

const byId = (id) => document.getElementById(id);
let goingTo = false;

function switchTheme() {
  const root = document.documentElement;
  const dark = (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
}

function moveAmongRows(by) {
  const rows = [...document.querySelectorAll("main [data-row]")];
  const at = rows.indexOf(document.activeElement);
  rows[at < 0 ? 0 : at + by]?.focus();
}

const KEYS = {
  "/": () => (byId("q") ?? byId("search"))?.select(),
  "?": () => byId("help")?.showModal(),
  j: () => moveAmongRows(1),
  k: () => moveAmongRows(-1),
  p: () => byId("live")?.click(),
  t: switchTheme,
};

document.addEventListener("keydown", (event) => {
  const field = event.target.closest("input, textarea, select");
  if (field) {
    if (event.key === "Escape") field.blur();
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && field.id === "sql") field.form.requestSubmit();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const destination = goingTo && document.querySelector(`nav [data-key="${CSS.escape(event.key)}"]`);
  goingTo = event.key === "g";
  if (destination) destination.click();
  else if (Object.hasOwn(KEYS, event.key)) {
    event.preventDefault();
    KEYS[event.key]();
  }
});

byId("theme")?.addEventListener("click", switchTheme);
byId("keys")?.addEventListener("click", KEYS["?"]);


const byId = (id) => document.getElementById(id);
const rows = [...byId("layers").tBodies[0].rows];
const points = [...document.querySelectorAll("#depth rect.layer")];
let chosen = -1;

// A glob must match a whole term. Other text may match any part, but not part of a number.
function pattern(query) {
  const literal = query.replace(/[.+^${}()|[\]\\]/g, "\\$&");
  if (/[*?]/.test(query)) {
    return new RegExp(`^${literal.replace(/\?/g, ".").replace(/\*+/g, ".*")}$`, "im");
  }
  const before = /^\d/.test(query) ? "(?<!\\d)" : "";
  const after = /\d$/.test(query) ? "(?!\\d)" : "";
  return new RegExp(before + literal + after, "i");
}

function filter() {
  const wanted = pattern(byId("search").value.trim());
  const status = byId("status").value;
  for (const row of rows) {
    row.hidden = !wanted.test(row.dataset.terms) || (status !== "" && !row.classList.contains(status));
  }
  byId("count").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows`;
}
byId("filter").addEventListener("input", filter);
// After Back, the browser fills the controls in again once the page has loaded, and sends no input.
addEventListener("pageshow", () => setTimeout(filter));
filter();

function choose(index) {
  for (const each of [rows[chosen], points[chosen]]) each?.classList.remove("chosen");
  chosen = Math.min(Math.max(index, 0), rows.length - 1);
  for (const each of [rows[chosen], points[chosen]]) each.classList.add("chosen");
  byId("readout").textContent = points[chosen].textContent;
}

function goTo(id) {
  const [kind, index] = id.split("-");
  if (kind !== "fault") choose(Number(index));
  if (byId(id).hidden) {
    byId("search").value = byId("status").value = "";
    filter();
  }
  const target = byId(kind === "point" ? "depth" : id);
  target.scrollIntoView({ block: kind === "fault" ? "start" : "center" });
  target.focus({ preventScroll: true });
}

// In a notebook's frame, following a link would load the notebook's own address.
addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link) return;
  event.preventDefault();
  if (link.dataset.row) choose(Number(link.dataset.row));
  goTo(link.getAttribute("href").slice(1));
});
points.forEach((point, index) => point.addEventListener("click", () => goTo(`row-${index}`)));

byId("depth")?.addEventListener("keydown", (event) => {
  const next = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: rows.length }[event.key];
  if (next !== undefined) {
    event.preventDefault();
    byId("depth").focus();
    choose(next);
  } else if (event.key === "Enter" && event.target === byId("depth") && chosen >= 0) {
    goTo(`row-${chosen}`);
  }
});

// A notebook's frame is denied navigator.clipboard, but may copy its own selection.
for (const button of document.querySelectorAll("button.copy")) {
  button.addEventListener("click", () => {
    getSelection().selectAllChildren(button.previousElementSibling);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

let dark = matchMedia("(prefers-color-scheme: dark)").matches;
byId("theme").addEventListener("click", () => {
  dark = !dark;
  document.documentElement.style.colorScheme = dark ? "dark" : "light";
});


const byId = (id) => document.getElementById(id);
const rows = [...byId("layers").tBodies[0].rows];

function filter() {
  const wanted = byId("search").value.trim().toLowerCase();
  const status = byId("status").value;
  for (const row of rows) {
    const names = [...row.cells].slice(0, 3).map((cell) => cell.textContent.toLowerCase());
    const named = names.some((name) => name.includes(wanted));
    row.hidden = !named || (status !== "" && !row.classList.contains(status));
  }
  byId("count").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows`;
}
byId("search").addEventListener("input", filter);
byId("status").addEventListener("input", filter);
filter();

document.querySelectorAll("#depth rect.layer").forEach((column, index) => {
  column.addEventListener("click", () => {
    byId("search").value = byId("status").value = "";
    filter();
    rows.forEach((row, at) => row.classList.toggle("chosen", at === index));
    rows[index].scrollIntoView({ block: "center" });
  });
});

for (const box of document.querySelectorAll("#legend input")) {
  box.addEventListener("change", () => {
    document.querySelector(`.series.${box.value}`).style.display = box.checked ? "" : "none";
  });
}

let dark = matchMedia("(prefers-color-scheme: dark)").matches;
byId("theme").addEventListener("click", () => {
  dark = !dark;
  document.documentElement.style.colorScheme = dark ? "dark" : "light";
});

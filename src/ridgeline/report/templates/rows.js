(() => {
  const byId = (id) => document.getElementById(id);
  const body = document.querySelector("#rows tbody");
  if (!body) return;
  const rows = [...body.rows];
  let picked = null; // the rows that a finding or a dot asked for

  const seconds = (value) => {
    const [scale, unit] = value >= 1 ? [1, "s"] : value >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
    return `${Number((value * scale).toPrecision(3))} ${unit}`;
  };

  function filter() {
    const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
    const kind = byId("kind").value;
    for (const row of rows) {
      const text = (row.cells[0].textContent + row.cells[0].title).replaceAll("\u200b", "").toLowerCase();
      row.hidden = Boolean(
        (picked && !picked.has(row.dataset.row)) ||
          (kind && row.dataset.kind !== kind) ||
          !words.every((word) => text.includes(word)),
      );
    }
    const shown = rows.filter((row) => !row.hidden);
    const total = shown.reduce((sum, row) => sum + Number(row.dataset.time), 0);
    byId("shown").textContent = `${shown.length} of ${rows.length} rows` + (total ? `, ${seconds(total)}` : "");
    byId("reset").hidden = shown.length === rows.length;
  }

  function pick(positions, what = "your selection") {
    picked = positions && new Set(positions.map(String));
    byId("picked").hidden = !picked;
    byId("picked").querySelector("span").textContent = what;
    byId("filter").value = byId("kind").value = "";
    filter();
    if (positions) byId("rows").scrollIntoView();
  }

  function sort(header) {
    const numeric = header.classList.contains("n");
    const before = header.getAttribute("aria-sort");
    const descending = before ? before === "ascending" : numeric;
    for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const compare = (...pair) => {
      const [a, b] = pair.map((row) => row.cells[header.cellIndex]);
      return numeric
        ? a.dataset.value - b.dataset.value
        : a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
    };
    for (const row of [...rows].sort((a, b) => (descending ? compare(b, a) : compare(a, b)))) body.append(row);
  }

  byId("filter").addEventListener("input", filter);
  byId("kind").addEventListener("change", filter);
  for (const button of [byId("reset"), byId("picked").querySelector("button")])
    button.addEventListener("click", () => pick(null));
  for (const header of document.querySelectorAll("#rows th")) header.addEventListener("click", () => sort(header));
  for (const link of document.querySelectorAll("[data-rows]"))
    link.addEventListener("click", () => pick(link.dataset.rows.split(","), link.dataset.title));
  document.addEventListener("pick", (event) => pick(event.detail));
  filter();
})();

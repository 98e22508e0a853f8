(() => {
  const byId = (id) => document.getElementById(id);
  const specs = JSON.parse(byId("chart-specs").textContent);
  const dark = matchMedia("(prefers-color-scheme: dark)");

  const pick = (rows) => document.dispatchEvent(new CustomEvent("pick", { detail: rows }));

  function draw() {
    const style = getComputedStyle(document.body);
    const [ink, muted, line] = ["--ink", "--muted", "--line"].map((name) => style.getPropertyValue(name).trim());
    const config = {
      background: "transparent",
      font: style.fontFamily,
      view: { stroke: null },
      text: { color: ink },
      legend: { labelColor: ink, labelFontSize: 12 },
      axis: {
        labelColor: muted, titleColor: muted, gridColor: line, domainColor: line, tickColor: line,
        labelFontSize: 11, titleFontSize: 12, titleFontWeight: "normal",
      },
    };
    const options = { actions: false, renderer: "svg", config, tooltip: { theme: dark.matches ? "dark" : "light" } };
    for (const [name, spec] of Object.entries(specs))
      vegaEmbed(byId(`chart-${name}`), structuredClone(spec), options).then(({ view }) =>
        view.addEventListener("click", (_, item) => item?.datum?.row !== undefined && pick([item.datum.row])),
      );
  }

  dark.addEventListener("change", draw);
  draw();
})();

const { figures, hovers } = JSON.parse(document.getElementById("data").textContent);

for (const [id, figure] of Object.entries(figures)) {
  const element = document.getElementById(id);
  if (!element) continue;
  for (const trace of figure.data.filter((trace) => trace.customdata)) {
    trace.hovertext = trace.customdata.map((number) => hovers[number]);
    trace.hoverinfo = "text";
  }
  const style = getComputedStyle(document.body);
  const layout = {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: style.color, family: style.fontFamily },
    margin: { l: 48, r: 16, t: 12, b: 36 },
    legend: { orientation: "h", x: 0, y: 1.08 },
    hovermode: "closest",
    hoverlabel: { align: "left" },
    ...figure.layout,
  };
  const toolbar = id.startsWith("effect") ? false : "hover";
  Plotly.newPlot(element, figure.data, layout, {
    responsive: true,
    displaylogo: false,
    displayModeBar: toolbar,
    modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
  });
}

// Numbers sort as numbers, and empty cells come last in either direction.
function compare(a, b, sign) {
  if (a === "" || b === "") return (a === "") - (b === "");
  const [x, y] = [a, b].map((cell) => Number(cell.replaceAll(",", "")));
  return sign * (Number.isNaN(x - y) ? a.localeCompare(b) : x - y);
}

for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "descending" ? 1 : -1;
    for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const body = heading.closest("table").tBodies[0];
    const cell = (row) => row.cells[heading.cellIndex].textContent.trim();
    body.append(...[...body.rows].sort((a, b) => compare(cell(a), cell(b), sign)));
  });
}

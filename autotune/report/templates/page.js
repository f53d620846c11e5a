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

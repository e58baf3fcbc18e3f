for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.children) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const rows = [...body.rows].sort((one, other) => {
      const [a, b] = [one, other].map((row) => row.cells[heading.cellIndex]);
      const [x, y] = [a.dataset.value, b.dataset.value];
      if (x && y) return sign * (x - y);
      if (x || y) return x ? -1 : 1; // cells with no number go last either way
      return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    });
    body.append(...rows);
  });
}

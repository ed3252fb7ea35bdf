document.addEventListener("click", (event) => {
  const heading = event.target.closest("th");
  if (!heading) return;
  const direction = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  const body = heading.closest("table").tBodies[0];
  const collator = new Intl.Collator("en", { numeric: true });
  const rows = [...body.rows].sort((first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
    // Empty cells stay last in both directions.
    if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent;
    if ("value" in a.dataset) return direction * (a.dataset.value - b.dataset.value);
    return direction * collator.compare(a.textContent, b.textContent);
  });
  body.append(...rows);
});

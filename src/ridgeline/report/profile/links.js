// A link within the page opens what its target is folded into. Setting the hash also works in a notebook's frame,
// where following the link would load the notebook.
document.addEventListener("click", (event) => {
  const id = event.target.closest("a[href^='#']")?.getAttribute("href").slice(1);
  const target = id && document.getElementById(id);
  if (!target) return;
  event.preventDefault();
  for (let at = target; at; at = at.parentElement) if (at.tagName === "DETAILS") at.open = true;
  location.hash = id;
  target.scrollIntoView();
});

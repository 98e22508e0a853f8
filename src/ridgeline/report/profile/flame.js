// Draws each .flame from the trees that flame.py gives it. Names only ever go in as text.
for (const flame of document.querySelectorAll(".flame")) {
  const MIN_SHARE = 0.001; // of the width. Narrower bars appear on zooming in
  const part = (name) => flame.querySelector(`.flame-${name}`);
  const trees = JSON.parse(part("trees").textContent);
  const [bars, fold, toRows] = ["bars", "fold", "rows"].map(part);
  let zoomed; // the node that fills the width
  let levels; // the nodes that are drawn, by depth and from the left

  const link = (node) => node.children?.forEach((child) => ((child.parent = node), link(child)));
  const ancestors = (node) => (node.parent ? [...ancestors(node.parent), node.parent] : []);
  const rowsOf = (node) => node.rows ?? node.children.flatMap(rowsOf);
  const root = () => (fold && !fold.checked ? trees.apart : trees.folded);

  function describe(node) {
    part("title").textContent = node.title;
    part("figures").textContent = node.figures;
  }

  function place(node, depth, left, width) {
    const bar = (node.bar = document.createElement("button"));
    const [label, time] = ["span", "small"].map((tag) => document.createElement(tag));
    time.textContent = node.time;
    label.append(node.name, " ", time);
    bar.append(label);
    Object.assign(bar, { type: "button", tabIndex: -1, className: node.grade });
    bar.setAttribute("aria-label", `${node.title}: ${node.figures}`);
    bar.style.cssText = `left: ${100 * left}%; width: ${100 * width}%; --depth: ${depth}`;
    bar.addEventListener("click", () => zoom(node));
    bar.addEventListener("pointerenter", () => describe(node));
    bar.addEventListener("focus", () => describe(node));
    bar.addEventListener("keydown", (event) => steer(event, node, depth));
    (levels[depth] ??= []).push(node);
    bars.append(bar);
  }

  function placeWithChildren(node, depth, left) {
    const width = node.time_s / zoomed.time_s;
    if (width < MIN_SHARE) return;
    place(node, depth, left, width);
    for (const child of node.children ?? []) {
      placeWithChildren(child, depth + 1, left);
      left += child.time_s / zoomed.time_s;
    }
  }

  function draw(node) {
    [zoomed, levels] = [node, []];
    bars.replaceChildren();
    const above = ancestors(node);
    above.forEach((each, depth) => (place(each, depth, 0, 1), each.bar.classList.add("above")));
    placeWithChildren(node, above.length, 0);
    bars.style.setProperty("--levels", levels.length);
    node.bar.tabIndex = 0;
    part("out").disabled = part("reset").disabled = !node.parent;
    if (toRows) toRows.hidden = !node.parent;
    describe(node);
  }

  function focus(node) {
    for (const bar of bars.children) bar.tabIndex = bar === node.bar ? 0 : -1;
    node.bar.focus();
  }

  function zoom(node) {
    draw(node);
    focus(node);
  }

  function steer(event, node, depth) {
    const beside = (step) => levels[depth][levels[depth].indexOf(node) + step];
    const below = levels[depth + 1]?.find((each) => each.parent === node);
    const moves = { ArrowLeft: beside(-1), ArrowRight: beside(1), ArrowUp: node.parent, ArrowDown: below };
    const zooms = { Escape: zoomed.parent, Home: root() };
    if (event.altKey || event.ctrlKey || event.metaKey || !(event.key in moves || event.key in zooms)) return;
    event.preventDefault();
    if (moves[event.key]) focus(moves[event.key]);
    if (zooms[event.key]) zoom(zooms[event.key]);
  }

  Object.values(trees).forEach(link);
  bars.addEventListener("pointerleave", () => describe(zoomed));
  part("out").addEventListener("click", () => zoom(zoomed.parent));
  part("reset").addEventListener("click", () => zoom(root()));
  fold?.addEventListener("change", () => draw(root()));
  toRows?.addEventListener("click", () => document.dispatchEvent(new CustomEvent("pick", { detail: rowsOf(zoomed) })));
  draw(root());
}

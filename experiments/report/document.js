// The document pane, which highlights and scrolls to the sentences of one system or candidate.

function createSentenceItem(sentence, position, view) {
  const marks = view.systems.flatMap((system, i) => {
    if (!view.example.outputs[i].aligned.includes(position)) return [];
    const badges = createSideBadges(i, view);
    const markers = badges.length ? badges : [setColor(createElement("span", "dot"), system)];
    return markers.map((mark) => Object.assign(mark, { title: system.key }));
  });
  const item = createElement(
    "li",
    "sentence",
    createTextElement("span", sentence, view),
    createElement("span", "dots", ...marks),
  );
  item.classList.toggle("aligned", view.example.aligned.includes(position));
  const reason = view.example.reasons[position];
  if (reason) {
    item.classList.add("ineligible");
    item.firstChild.dataset.reason = reason.replaceAll("_", " ");
  }
  item.value = position + 1;
  return item;
}

function collapseItems(list, items) {
  const first = items[0].value;
  const label = items.length > 1 ? `Show sentences ${first} to ${items.at(-1).value}` : `Show sentence ${first}`;
  const button = createElement("button", "", label);
  const row = createElement("li", "collapsed", button);
  items[0].before(row);
  for (const item of items) item.hidden = true;
  button.onclick = () => {
    for (const item of items) item.hidden = false;
    list.focus({ preventScroll: true });
    row.remove();
  };
}

// Scroll to the sentences at `positions`, collapsing the longest gaps between them until they fit.
// If they still do not fit, increase the list's height only if `mayGrow`: that could move the row under the pointer.
function scrollToSentences(list, items, positions, mayGrow) {
  for (const row of list.querySelectorAll(".collapsed")) row.remove();
  for (const item of items) item.hidden = false;
  if (mayGrow) list.style.height = list.style.maxHeight = "";
  const targets = [...new Set(positions)].sort((a, b) => a - b);
  if (!targets.length) return list.scrollTo(0, 0);
  const [first, last] = [items[targets[0]], items[targets.at(-1)]];
  const getExtent = () => last.offsetTop + last.offsetHeight - first.offsetTop + 2;
  const viewportHeight = list.clientHeight;
  const gaps = targets
    .slice(1)
    .map((end, i) => items.slice(targets[i] + 1, end))
    .filter((gap) => gap.length);
  for (const gap of gaps.sort((one, other) => other.length - one.length)) {
    if (getExtent() > viewportHeight) collapseItems(list, gap);
  }
  const height = mayGrow ? Math.max(viewportHeight, Math.min(getExtent(), 2 * innerHeight)) : viewportHeight;
  if (height > viewportHeight || list.querySelector(".collapsed"))
    list.style.height = list.style.maxHeight = `${height}px`;
  list.scrollTop = first.offsetTop - Math.max(0, (height - getExtent()) / 2);
}

function createDocumentPane(root) {
  const list = root.querySelector("ol");
  let view, items;

  // Highlight the sentences of `candidate`, or of the summary of system `index` if `candidate` is null.
  function highlight(index, candidate, mayGrow) {
    const [system, output] = [view.systems[index], view.example.outputs[index]];
    const positions = candidate ?? output.aligned;
    const subject = candidate ? "a candidate of " : output.generated ? "" : "the choice of ";
    const prefix = `${output.generated ? "the closest sentences to " : ""}${subject}`;
    const name = createElement("bdi", "", system.key);
    const label = root.querySelector(".highlight-label");
    label.replaceChildren(
      createElement("span", "dot"),
      `Highlighted: ${prefix}`,
      name,
      ` (${formatSentenceNumbers(positions)})`,
    );
    label.title = label.textContent;
    setColor(root, system);
    items.forEach((item, position) => item.classList.toggle("highlighted", positions.includes(position)));
    const match = items.findIndex((item) => item.querySelector("mark"));
    scrollToSentences(list, items, match < 0 ? positions : [...positions, match], mayGrow);
  }

  return {
    show(next) {
      view = next;
      const link = createElement("a", "", highlightMatches("bdi", "id", view.example.id, view.pattern));
      Object.assign(link, { href: view.fragment, title: "A link to this view" });
      const oracleCount = view.systems.filter((system) => system.oracle).length;
      const scope = oracleCount && view.systems.length - oracleCount > 1 ? ", oracles aside" : "";
      const { heading, digits } = view.metric ?? {};
      const range = createElement("small", "", `${heading} differs by up to ${view.example.range.toFixed(digits)}${scope}`);
      const hasRange = view.systems.length > 1 && view.metric;
      root.querySelector("h4").replaceChildren(link, " ", hasRange ? range : "");
      items = view.example.sentences.map((sentence, position) => createSentenceItem(sentence, position, view));
      setChildren(list, items);
      highlight(view.highlighted, null, true);
    },
    preview: (system, candidate) => highlight(system, candidate, false),
    endPreview: () => highlight(view.highlighted, null, false),
  };
}

// The example browser of one corpus: its state, its controls, and the state's serialization as URL parameters.

// `onChange(action)` is called after each user action: "step" (a new history entry), "typing", or "repeat" (key repeat).
function createExampleBrowser(root, onChange) {
  const find = (selector) => root.querySelector(selector);
  const { key, metric, systems, examples, omitted } = JSON.parse(find("script").textContent);
  const sortKeys = {
    spread: (example) => -example.range,
    gain: (example) => -computeQualityDelta(example, state.a, state.b),
    loss: (example) => computeQualityDelta(example, state.a, state.b),
    place: (example) => example.index,
  };
  const pane = createDocumentPane(find(".document"));
  const summaries = createSummariesPane(find(".summaries"), systems, pane, (highlighted) =>
    updateState({ highlighted }),
  );
  // `state.missing` is an id in the URL that is not on the page; `errors` are messages for other invalid URL parameters.
  // `state.isReordered` is set from a change of A or B that moves the current example, until the next step.
  let state, results, pattern, errors, isTyping;

  // Ids need not be unique, so the URL parameter `copy` gives the 1-based index among examples with that id.
  const findById = (id) =>
    examples.filter((example) => example.id === id).sort((one, other) => one.index - other.index);

  function getParameters() {
    const entries = { corpus: key, id: state.missing ?? state.example?.id };
    if (state.example) entries.copy = findById(entries.id).indexOf(state.example) + 1;
    if (entries.copy === 1) delete entries.copy;
    Object.assign(entries, { a: systems[state.a].key, b: systems[state.b].key, order: state.order });
    if (state.highlighted !== state.a) entries.highlight = systems[state.highlighted].key;
    if (state.query) entries.search = state.query;
    return new URLSearchParams(Object.entries(entries).filter(([, value]) => value !== undefined));
  }

  function restore(params) {
    errors = [];
    isTyping = false;
    const findSystem = (name, defaultIndex) => {
      const index = systems.findIndex((each) => each.key === params.get(name));
      if (index < 0 && params.has(name))
        errors.push(["This report has no system ", ...quoteText(params.get(name)), "."]);
      return index < 0 ? defaultIndex : index;
    };
    const a = findSystem("a", systems.length > 1 && !systems[1].oracle ? 1 : 0);
    const b = findSystem("b", a === 0 && systems.length > 1 ? 1 : 0);
    const isKnownOrder = [...find(".order").options].some((option) => option.value === params.get("order"));
    const query = (params.get("search") ?? "").slice(0, MAX_QUERY_LENGTH);
    state = {
      a,
      b,
      highlighted: findSystem("highlight", a),
      order: isKnownOrder ? params.get("order") : find(".order").options[0].value,
      query,
    };
    updateResults();
    if (params.has("id")) {
      const copies = findById(params.get("id"));
      state.example = copies[Number(params.get("copy")) - 1] ?? copies[0];
      if (!state.example) state.missing = params.get("id");
      if (state.example && !results.includes(state.example)) {
        state.query = "";
        updateResults();
      }
    } else {
      state.example = getBestMatch();
    }
    show();
  }

  function updateResults() {
    const result = search(examples, state.query);
    const getSortKey = sortKeys[state.order];
    results = [...result.matches].sort((one, other) => getSortKey(one) - getSortKey(other));
    pattern = result.pattern;
  }

  function getBestMatch() {
    return results.find((example) => example.id === state.query.trim()) ?? results[0];
  }

  function getNotices() {
    if (state.missing !== undefined)
      return [explainOmission(omitted, state.missing) ?? explainUnknownId(omitted, state.missing)];
    const query = state.query.trim();
    if (!query) return examples.length ? [] : [["No document is small enough for this page."]];
    const reason = findById(query).length ? null : explainOmission(omitted, query, !results.length);
    return reason ? [reason] : results.length ? [] : [explainNoMatch(omitted)];
  }

  function show() {
    const index = results.indexOf(state.example);
    const position = index < 0 ? formatCount(results.length, "document") : `${index + 1} of ${results.length}`;
    find(".counter").textContent = results.length ? position : "No match";
    find(".first").disabled = index === 0 || !results.length;
    find(".previous").disabled = index <= 0;
    find(".next").disabled = !getNeighbor(1);
    find(".order").value = state.order;
    find(".system-a").selectedIndex = state.a;
    find(".system-b").selectedIndex = state.b;
    if (find(".search").value !== state.query) find(".search").value = state.query;
    find(".search").dir = detectDirection(state.query);
    setChildren(
      find(".notices"),
      [...errors, ...getNotices()].map((nodes) => createElement("p", "note", ...nodes)),
    );
    find(".overall").textContent = systems[state.a].differences?.[state.b] ?? "";
    find(".panes").hidden = index < 0;
    setChildren(find(".difference"), index < 0 ? [] : describeDifference(state, metric));
    if (index < 0) return;
    const text = state.example.sentences.join(" ");
    const fragment = `#${getParameters()}`;
    const view = { ...state, metric, systems, pattern, direction: detectDirection(text), fragment };
    summaries.show(view);
    pane.show(view);
  }

  // Apply `changes`, keeping the current example unless `pick` is set. Consecutive typing is one history entry.
  function updateState(changes, pick, action = "step") {
    const previousIndex = results.indexOf(state.example);
    Object.assign(state, changes);
    if (["query", "order", "a", "b"].some((name) => name in changes)) updateResults();
    if (pick) Object.assign(state, { example: pick(), missing: undefined, isReordered: false });
    else state.isReordered ||= results.indexOf(state.example) !== previousIndex;
    errors = [];
    show();
    onChange(isTyping && "query" in changes ? "typing" : action);
    isTyping = "query" in changes;
  }

  // If reordering made the current example the last, as swapping A and B does, the next one is the first.
  function getNeighbor(offset) {
    const neighbor = results[results.indexOf(state.example) + offset];
    return neighbor ?? (offset > 0 && state.isReordered ? results[0] : undefined);
  }

  function step(offset, action) {
    const example = getNeighbor(offset);
    if (example) updateState({}, () => example, action);
  }

  for (const select of [find(".system-a"), find(".system-b")]) {
    select.append(...systems.map((system) => new Option(system.key)));
  }
  find(".system-a").onchange = ({ target }) =>
    updateState({ a: target.selectedIndex, highlighted: target.selectedIndex });
  find(".system-b").onchange = ({ target }) => updateState({ b: target.selectedIndex });
  find(".order").onchange = ({ target }) => updateState({ order: target.value }, () => results[0]);
  find(".search").oninput = ({ target }) => {
    updateState({ query: target.value }, () => (target.value.trim() ? getBestMatch() : (state.example ?? results[0])));
  };
  find(".search").onkeydown = (event) => {
    if (event.key === "Enter" && !event.isComposing) step(event.shiftKey ? -1 : 1);
  };
  find(".first").onclick = () => updateState({}, () => results[0]);
  find(".previous").onclick = () => step(-1);
  find(".next").onclick = () => step(1);
  return { root, key, getParameters, restore, step, show };
}

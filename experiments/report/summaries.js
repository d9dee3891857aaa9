// The pane of references and summaries. Cards are reused across documents, which preserves open <details> and focus.

const STATUS_LABELS = { chosen: "winner", tied: "tied", duplicate: "same text", lower: "", ineligible: "cannot win" };

// Highlight the document's sentences at `positions` while `row` is hovered or focused, and return `row`.
function addPreview(row, system, positions, pane) {
  const preview = () => pane.preview(system, positions);
  // Use mousemove, not mouseenter: a row rendered under a stationary pointer must not change the highlight.
  let isHovered = false;
  row.onmousemove = () => {
    if (!isHovered) preview();
    isHovered = true;
  };
  row.onmouseleave = () => {
    if (isHovered) pane.endPreview();
    isHovered = false;
  };
  Object.assign(row, { tabIndex: 0, onfocus: preview, onblur: pane.endPreview });
  return row;
}

function createEvidenceItem({ sentence, judgement, probabilities, text, positions }, system, view, pane) {
  const [entailment, , contradiction] = probabilities.map((value) => value.toFixed(2));
  const detail = ` (entailment ${entailment}, contradiction ${contradiction}), from ${formatSentenceNumbers(positions)}:`;
  const result = createElement("p", "caption", createElement("b", "", capitalize(judgement)), detail);
  const children = [createTextElement("p", sentence, view), result, createTextElement("blockquote", text, view)];
  return addPreview(createElement("li", "", ...children), system, positions, pane);
}

function createCandidateTable(output, system, view, pane) {
  const heading = createElement(
    "tr",
    "",
    ...["Candidate", "Result", "Score", view.metric.heading].map((text) => createElement("th", "", text)),
  );
  const rows = output.candidates.map(([content, score, quality, status, aligned]) => {
    const isExtract = Array.isArray(content);
    const name = isExtract
      ? createElement("td", "", capitalize(formatSentenceNumbers(content)))
      : createTextElement("td", content, view);
    const cells = [STATUS_LABELS[status], score?.toFixed(4) ?? "none", quality?.toFixed(view.metric.digits) ?? ""];
    const row = createElement("tr", status, name, ...cells.map((cell) => createElement("td", "", cell)));
    return addPreview(row, system, isExtract ? content : aligned, pane);
  });
  return createElement("table", "candidates", createElement("thead", "", heading), createElement("tbody", "", ...rows));
}

function createSummaryCard(system, index, pane, onClick) {
  const [button, text, title, body] = ["button", "div", "summary", "div"].map((tag) => createElement(tag, ""));
  const details = createElement("details", "", title, body);
  const card = setColor(createElement("div", "summary system", button, text, details), system);
  const [evidenceTitle, evidenceList] = ["summary", "ol"].map((tag) => createElement(tag, ""));
  const evidence = createElement("details", "evidence", evidenceTitle, evidenceList);
  button.onclick = () => onClick(index);

  function showEvidence(judgements, view) {
    if (!judgements.length) return evidence.remove();
    if (!card.contains(evidence)) card.append(evidence);
    if (evidenceList.contains(document.activeElement)) evidenceTitle.focus({ preventScroll: true });
    const entailedCount = judgements.filter(({ judgement }) => judgement === "entailment").length;
    evidenceTitle.textContent = `Evidence: ${entailedCount} of ${formatCount(judgements.length, "sentence")} entailed`;
    const items = judgements.map((judgement) => createEvidenceItem(judgement, index, view, pane));
    setChildren(evidenceList, items);
  }

  function show(view) {
    const output = view.example.outputs[index];
    const badge = system.oracle ? [createElement("span", "badge", "Oracle")] : [];
    const quality = output.quality?.toFixed(view.metric.digits);
    const score = createElement("small", "", quality ? `${view.metric.heading} ${quality}` : "");
    button.replaceChildren(...createSideBadges(index, view), ...badge, createElement("bdi", "", system.label), score);
    button.setAttribute("aria-pressed", index === view.highlighted);
    card.classList.toggle("focused", index === view.highlighted);
    const summary = output.text ?? output.aligned.map((i) => view.example.sentences[i]).join("\n");
    text.replaceChildren(
      summary.trim() ? createTextElement("p", summary, view) : createElement("small", "", "The summary is blank."),
    );
    if (body.contains(document.activeElement)) title.focus({ preventScroll: true });
    showEvidence(output.judgements ?? [], view);
    details.hidden = !output.candidates;
    if (!output.candidates) return;
    const prefix = output.candidates.length < output.poolSize ? `the best ${output.candidates.length} of ` : "";
    title.textContent = `Why this one: ${prefix}${formatCount(output.poolSize, "candidate")}${output.tied ? ", with a tie" : ""}`;
    const explanation = createElement("p", "explanation", explainSelection(output, system));
    const legend = `Score is ${system.scoreDefinition}. The highest wins. The ${view.metric.heading} column is measured afterwards.`;
    const table = createCandidateTable(output, index, view, pane);
    body.replaceChildren(explanation, createElement("p", "caption", legend), table);
  }

  return { card, show };
}

function createSummariesPane(root, systems, pane, onClick) {
  const cards = systems.map((system, index) => createSummaryCard(system, index, pane, onClick));
  let previous = {};

  function show(view) {
    const { references } = view.example;
    const blocks = references.map((reference, i) => {
      const name = references.length > 1 ? `Reference ${i + 1} of ${references.length}` : "Reference";
      return createElement(
        "div",
        "summary reference",
        createElement("b", "", name),
        createTextElement("p", reference, view),
      );
    });
    setChildren(root.querySelector(".references"), blocks);
    for (const each of cards) each.show(view);
    if (view.a !== previous.a || view.b !== previous.b) {
      for (const index of new Set([view.a, view.b, ...systems.keys()])) root.append(cards[index].card);
      root.scrollTop = 0;
    }
    if (view.example !== previous.example || view.query !== previous.query) {
      const mark = root.querySelector("p.text mark");
      const top = mark ? mark.getBoundingClientRect().top - root.getBoundingClientRect().top : 0;
      if (top < 0 || top > root.clientHeight - 24) root.scrollTop += top - root.clientHeight / 2;
    }
    previous = view;
  }

  return { show };
}

// Text that explains a selection, and the difference between two systems.

function formatCandidate(content) {
  return Array.isArray(content) ? formatSentenceNumbers(content) : "the first candidate below";
}

function explainSelection(output, system) {
  const [[content, score, , status], ...losers] = output.candidates;
  const [runnerUp] = losers.find(([, , , other]) => other !== "duplicate") ?? [];
  if (status !== "chosen") return "No candidate could be chosen, so the summary is blank.";
  const isExtract = Array.isArray(content);
  const sentences = [
    `The winner is ${formatCandidate(content)}${score === null ? "" : `, with a score of ${score.toFixed(4)}`}.`,
  ];
  if (output.duplicates) sentences.push(`Its text occurs ${output.duplicates + 1} times among the candidates.`);
  if (output.tied) {
    const others =
      output.tied === 1 && isExtract ? formatCandidate(runnerUp) : formatCount(output.tied, "other candidate");
    if (score === null) {
      sentences.push(
        system.pairwise ? "No candidate has a score, as every two share a sentence." : "No candidate has a score.",
      );
    } else {
      sentences.push(`It ties with ${others}.`);
      if (system.pairwise) {
        sentences.push(
          "Two candidates with no sentence in common are scored as a pair, so the best score is always a tie.",
        );
      }
    }
    sentences.push(
      isExtract
        ? "The tie goes to the one that the pruner prefers, or else to the earlier sentences."
        : "The tie goes to the text that sorts first.",
    );
  } else if (output.gap !== null) {
    const gap = output.gap ? output.gap.toFixed(4) : "less than 0.0001";
    sentences.push(`That is ${gap} above the next${isExtract && runnerUp ? `, ${formatCandidate(runnerUp)}` : ""}.`);
  } else {
    sentences.push(`No other ${output.duplicates ? "text" : "candidate"} could win.`);
  }
  if (output.ineligible) {
    const reason = isExtract ? "not of the length that was asked for" : "blank";
    sentences.push(`${formatCount(output.ineligible, "candidate")} cannot win, being ${reason}.`);
  }
  return sentences.join(" ");
}

// The difference is 0 if the metric has no score for one of the summaries.
function computeQualityDelta(example, a, b) {
  return example.outputs[a].quality - example.outputs[b].quality || 0;
}

function describeDifference({ example, a, b }, metric) {
  if (a === b) return ["A and B are the same system."];
  const [one, other] = [example.outputs[a], example.outputs[b]];
  const groups = [
    ["Both", one.aligned.filter((position) => other.aligned.includes(position))],
    ["Only A", one.aligned.filter((position) => !other.aligned.includes(position))],
    ["Only B", other.aligned.filter((position) => !one.aligned.includes(position))],
  ];
  const sentences = groups
    .filter(([, indices]) => indices.length)
    .map(([label, indices]) => ` ${label}: ${formatSentenceNumbers(indices)}.`);
  if (one.quality === undefined || other.quality === undefined) return sentences;
  const gap = computeQualityDelta(example, a, b);
  const magnitude = Math.abs(gap).toFixed(metric.digits);
  const signed = `${Number(magnitude) === 0 ? "" : gap > 0 ? "+" : "−"}${magnitude}`;
  const scores = ` (${one.quality.toFixed(metric.digits)} against ${other.quality.toFixed(metric.digits)}).`;
  return ["In this document, ", createElement("b", "", `A − B = ${signed} ${metric.heading}`), scores, ...sentences];
}

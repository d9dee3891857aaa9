// Document search, and messages for documents that are not on the page.

const MAX_QUERY_LENGTH = 500;

// Accents, Hebrew and Arabic vowel points, the tatweel, and invisible characters. Indic and Thai vowel signs are letters
// of the spelling, so they are kept.
const IGNORED_CHARACTERS = /(?=\p{Mn})[\u0300-\u036f\u0591-\u06ed]|[\u0640\p{DI}]/gu;
// Each key is a replacement, and its value lists the variants that Unicode normalization does not map to it.
const VARIANTS = { "'": "‘’‚‛ʼ′`", '"': "“”„‟«»", "-": "‐‒–—−", i: "ı", l: "ł", o: "ø", d: "đ", ss: "ß", σ: "ς" };
Object.assign(VARIANTS, { "\u0627": "\u0671", "\u064a": "\u0649\u06cc", "\u0643": "\u06a9" }); // alef, yeh, kaf
const REPLACEMENTS = new Map(Object.entries(VARIANTS).flatMap(([to, from]) => [...from].map((each) => [each, to])));
const VARIANT_PATTERN = new RegExp(`[${[...REPLACEMENTS.keys()].join("")}]`, "g");

// Return `text` without differences of case, diacritics, letter style and typographic punctuation.
function foldText(text) {
  const bare = text.normalize("NFKD").toLowerCase().replace(IGNORED_CHARACTERS, "");
  return bare.replace(VARIANT_PATTERN, (character) => REPLACEMENTS.get(character));
}

// Return a pattern for folded text that matches any of the folded `phrases`, ignoring whitespace differences.
function compilePattern(phrases) {
  const longestFirst = [...phrases].sort((one, other) => other.length - one.length);
  const escaped = longestFirst.map((form) => form.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+"));
  return new RegExp(escaped.join("|"), "gu");
}

// Return the [start, end] offsets in `text` of the matches of `pattern`. Folding changes lengths, so they are mapped back.
function findMatches(text, pattern) {
  if (!pattern || foldText(text).search(pattern) < 0) return [];
  const sourceSpans = []; // for each code unit of `folded`, its character in `text`, with any combining marks
  let folded = "";
  for (const { 0: character, index } of text.matchAll(/.\p{M}*/gsu)) {
    folded += foldText(character);
    while (sourceSpans.length < folded.length) sourceSpans.push([index, index + character.length]);
  }
  return [...folded.matchAll(pattern)].map(({ 0: match, index }) => [
    sourceSpans[index][0],
    sourceSpans[index + match.length - 1][1],
  ]);
}

function getFoldedTexts(example) {
  const { id, references, sentences, outputs } = example;
  example.foldedTexts ??= [id, ...references, ...sentences, ...outputs.map(({ text }) => text ?? "")].map(foldText);
  return example.foldedTexts;
}

// Return the examples containing the query phrase (or, if none does, all its words), and the pattern to highlight.
function search(examples, query) {
  const phrase = foldText(query).trim();
  if (!phrase) return { matches: examples, pattern: null };
  const filterByParts = (parts) => {
    const patterns = parts.map((part) => compilePattern([part]));
    const matchesAll = (texts) => patterns.every((pattern) => texts.some((text) => text.search(pattern) >= 0));
    return {
      matches: examples.filter((example) => matchesAll(getFoldedTexts(example))),
      pattern: compilePattern(parts),
    };
  };
  const words = phrase.split(/\s+/);
  const exact = filterByParts([phrase]);
  return exact.matches.length || words.length === 1 ? exact : filterByParts(words);
}

function quoteText(text) {
  return ["“", createElement("bdi", "", text), "”"];
}

// Return why document `id` was omitted, or null if it is not listed as omitted. `allowPartial` permits substring matches.
function explainOmission(omitted, id, allowPartial) {
  const reasons = {
    overSize: "the page's size is limited, and there was no room left for it",
    overCount: `the page holds at most ${formatCount(omitted.limit, "document")}, those where the systems differ most`,
  };
  for (const predicate of [
    (each) => each === id,
    (each) => allowPartial && foldText(each).includes(foldText(id)),
  ]) {
    for (const [kind, reason] of Object.entries(reasons)) {
      const match = omitted[kind].find(predicate);
      if (match === undefined) continue;
      return ["Document ", ...quoteText(match), ` counts in the scores, but was left out of this page: ${reason}.`];
    }
  }
  return null;
}

function explainNoMatch(omitted) {
  if (!omitted.count) return ["No id, document, reference or summary holds these words."];
  return [
    `Nothing on this page holds these words. The search misses the ${formatCount(omitted.count, "document")} left out.`,
  ];
}

function explainUnknownId(omitted, id) {
  const allListed = omitted.overSize.length + omitted.overCount.length === omitted.count;
  const reason = allListed ? "was not among those tested." : "is not on this page, which holds only some documents.";
  return ["Document ", ...quoteText(id), ` ${reason}`];
}

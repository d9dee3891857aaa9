// DOM and text utilities. Text is inserted only through append and textContent, so it is never parsed as HTML.

const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;

function createElement(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// Unlike replaceChildren(...children), this has no limit on the argument count.
function setChildren(parent, children) {
  parent.replaceChildren();
  for (const child of children) parent.append(child);
  return parent;
}

function setColor(node, system) {
  node.style.setProperty("--color", system.color);
  return node;
}

// Return the direction of the majority of words; dir="auto" uses the first letter, which may belong to a Latin name.
// In a right-to-left document, one right-to-left word is sufficient.
function detectDirection(text, documentDirection) {
  if (!RIGHT_TO_LEFT.test(text)) return "ltr";
  const words = text.match(/\p{L}[\p{L}\p{M}]*/gu) ?? [];
  const isMajority = 2 * words.filter((word) => RIGHT_TO_LEFT.test(word)).length >= words.length;
  return isMajority || documentDirection === "rtl" ? "rtl" : "ltr";
}

// Return an element containing `text`, with each match of `pattern` wrapped in <mark>.
function highlightMatches(tag, className, text, pattern) {
  const node = createElement(tag, className);
  let offset = 0;
  for (const [start, end] of findMatches(text, pattern)) {
    if (end <= offset) continue; // a second match within one character, such as a ligature
    node.append(text.slice(offset, start), createElement("mark", "", text.slice(Math.max(offset, start), end)));
    offset = end;
  }
  node.append(text.slice(offset));
  return node;
}

function createTextElement(tag, text, view) {
  return Object.assign(highlightMatches(tag, "text", text, view.pattern), {
    dir: detectDirection(text, view.direction),
  });
}

function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function formatSentenceNumbers(positions) {
  const numbers = [...new Set(positions)].sort((a, b) => a - b).map((position) => position + 1);
  return numbers.length ? `sentence${numbers.length > 1 ? "s" : ""} ${numbers.join(", ")}` : "no sentence";
}

function capitalize(text) {
  return text[0].toUpperCase() + text.slice(1);
}

// Return the "A" and "B" badges of the system at `index`, if it is one of the two being compared.
function createSideBadges(index, view) {
  const sides = view.systems.length > 1 ? ["a", "b"].filter((side) => view[side] === index) : [];
  return sides.map((side) => setColor(createElement("span", "letter", side.toUpperCase()), view.systems[index]));
}

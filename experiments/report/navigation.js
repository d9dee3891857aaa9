// URL fragment state and arrow-key navigation for all example browsers on the page.
//
// The fragment has one ";"-separated part for each example browser that was used. The first part is the scroll target,
// and may be a heading id instead: #analyses-1;corpus=xsum&id=7&a=csss&b=lead&order=loss

const browsers = [...document.querySelectorAll(".browser")].map((root, i) =>
  createExampleBrowser(root, (action) => recordChange(browsers[i], action)),
);
const unknownCorpusNote = createElement("p", "note");
let recentBrowsers = []; // most recent first
let pendingWrite;

function writeFragment(method, heading) {
  clearTimeout(pendingWrite);
  pendingWrite = undefined;
  const fragment = `#${[...(heading ? [heading] : []), ...recentBrowsers.map((browser) => browser.getParameters())].join(";")}`;
  if (fragment !== location.hash) history[method]({ visited: true }, "", fragment);
}

// Web browsers rate-limit history updates, so updates during key repeat are debounced.
function recordChange(browser, action) {
  recentBrowsers = [browser, ...recentBrowsers.filter((each) => each !== browser)];
  clearTimeout(pendingWrite);
  if (action === "repeat") pendingWrite = setTimeout(writeFragment, 200, "replaceState");
  else writeFragment(action === "typing" ? "replaceState" : "pushState");
}

function readFragment() {
  clearTimeout(pendingWrite);
  pendingWrite = undefined;
  const parts = location.hash.slice(1).split(";");
  const paramsByBrowser = new Map();
  unknownCorpusNote.remove();
  for (const part of parts.filter((each) => each.includes("=")).map((each) => new URLSearchParams(each))) {
    const browser = part.has("corpus") ? browsers.find(({ key }) => key === part.get("corpus")) : browsers[0];
    if (browser) paramsByBrowser.set(browser, part);
    else if (part.has("corpus")) {
      unknownCorpusNote.replaceChildren("This report has no corpus ", ...quoteText(part.get("corpus")), ".");
      document.querySelector("main").prepend(unknownCorpusNote);
    }
  }
  recentBrowsers = [...paramsByBrowser.keys()];
  for (const browser of browsers) browser.restore(paramsByBrowser.get(browser) ?? new URLSearchParams());
  // After a reload or Back, the web browser restores the scroll position itself.
  if (!history.state?.visited) {
    (document.getElementById(parts[0]) ?? recentBrowsers[0]?.root)?.scrollIntoView();
    history.replaceState({ visited: true }, "");
  }
}

// Return an example browser's visible height, or the negated distance to the viewport if it is outside.
function getVisibleHeight({ root }) {
  const { top, bottom } = root.getBoundingClientRect();
  return Math.min(bottom, innerHeight) - Math.max(top, 0);
}

addEventListener("keydown", (event) => {
  const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!offset || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey || !browsers.length) return;
  if (event.target.closest("input, .scroll")) return; // a focused <select> keeps ↑ and ↓ only
  const focused = browsers.find((each) => each.root.contains(event.target) && getVisibleHeight(each) > 0);
  const browser =
    focused ?? browsers.reduce((one, other) => (getVisibleHeight(other) > getVisibleHeight(one) ? other : one));
  event.preventDefault();
  if (getVisibleHeight(browser) <= 0) browser.root.scrollIntoView();
  browser.step(offset, event.repeat ? "repeat" : "step");
});

addEventListener("keyup", () => {
  if (pendingWrite) writeFragment("replaceState");
});

// The default link action would replace the rest of the fragment.
for (const link of document.querySelectorAll("nav a")) {
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const heading = document.getElementById(link.hash.slice(1));
    writeFragment("pushState", heading.id);
    heading.tabIndex = -1;
    heading.focus({ preventScroll: true });
    heading.scrollIntoView();
  };
}

// The sentences that fit in a pane depend on the viewport width.
let width = innerWidth;
addEventListener("resize", () => {
  if (width !== innerWidth) browsers.forEach((browser) => browser.show());
  width = innerWidth;
});

addEventListener("popstate", readFragment);
readFragment();

// Search over SECTIONS, which tools/search_index.py writes. It works from a folder as well as from a server.
(() => {
  const ROOT = document.currentScript.src, MOST = 8;
  const FILLERS = new Set("a an and are can do does for how i in is it mean my of the to what when which why with".split(" "));
  const ALSO = { sklearn: "scikit-learn", tabular: "table", dataframe: "table", pytorch: "torch", llm: "language model",
    nlp: "text", ood: "novel", quantize: "quantis", quantization: "quantis", conformal: "prediction set", docker: "container" };

  const termsOf = (query) => query.toLowerCase().split(/[^\p{L}\p{N}_-]+/u).filter((each) => /[^-]/.test(each) && !FILLERS.has(each));
  const spellings = (term) => [term, ...(Object.hasOwn(ALSO, term) ? [ALSO[term]] : [])];
  const countIn = (text, term) => spellings(term).reduce((sum, each) => sum + text.toLowerCase().split(each).length - 1, 0);

  function score(section, terms) {
    const each = terms.map((term) => 6 * Math.min(1, countIn(section.title, term)) + 3 * Math.min(1, countIn(section.page, term))
      + Math.log1p(countIn(section.text, term)) + 6 * (section.title.toLowerCase() === term) + 4 * section.text.startsWith(term));
    return each.every(Boolean) ? each.reduce((one, other) => one + other, 0) * (section.url.startsWith("api.") ? 0.8 : 1) : 0;
  }

  function element(tag, properties, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

  function result(section, terms) {
    const places = terms.flatMap(spellings).map((each) => section.text.toLowerCase().indexOf(each)).filter((at) => at >= 0);
    const start = Math.max(0, (places[0] ?? 0) - 40), title = section.title === section.page ? section.page : `${section.page}: ${section.title}`;
    return element("a", { href: new URL(section.url, ROOT) }, element("strong", {}, title), `${start ? "…" : ""}${section.text.slice(start, start + 140)}…`);
  }

  const box = element("input", { id: "search", type: "search", placeholder: "Search", ariaLabel: "Search the manual" });
  const results = element("div", { id: "found", hidden: true, onclick() { this.hidden = true; } });
  box.oninput = () => {
    const terms = termsOf(box.value), ranked = SECTIONS.map((each) => [score(each, terms), each]).filter(([points]) => points);
    const best = ranked.sort((one, other) => other[0] - one[0]).slice(0, MOST).map(([, each]) => result(each, terms));
    results.replaceChildren(...(best.length ? best : [element("p", {}, "Nothing was found.")]));
    results.hidden = !terms.length;
  };
  box.onkeydown = (event) => { if (event.key === "Enter") results.querySelector("a")?.click(); };
  document.querySelector(".md-header__inner").append(box, results);
})();

// Search over SECTIONS, which tools/search_index.py writes. It works from a folder as well as from a server.
(() => {
  const ROOT = document.currentScript.src;
  const MOST_RESULTS = 8;
  const MOST_OF_A_PAGE = 3;
  const FILLERS = new Set(
    "a an and are can do does for how i in is it mean my of on the to what when which why with".split(" "),
  );
  // Words that readers search for, each with the manual's own word.
  const SYNONYMS = [
    ["sklearn", "scikit-learn"],
    ["tabular", "table"],
    ["dataframe", "table"],
    ["pytorch", "torch"],
    ["llm", "language model"],
    ["nlp", "text"],
    ["ood", "novel"],
    ["conformal", "prediction set"],
    ["docker", "container"],
    ["imbalanced", "rare class"],
    ["unbalanced", "rare class"],
    ["minority", "rare class"],
    ["recall", "miss"],
    ["sensitivity", "miss"],
  ];
  // The endings that are taken off a word, in this order. Each leaves at least three letters.
  const ENDINGS = [
    [/(?<=..[^su])s$/, ""],
    [/(?<=...)i[sz](?:ation|ing|ed|er|e)$/, "is"],
    [/(?<=...)(?:ing|ed|ly|(?<=t)ion|(?<=at)or)$/, ""],
    [/(?<=...)e$/, ""],
    [/(?<=...)y$/, "i"],
    [/(?<=..)([^s\d])\1$/, "$1"],
  ];

  const splitWords = (text) => text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
  const countIn = (text, part) => text.split(part).length - 1;
  const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

  // Return what the forms of a word share, such as "miss" for "misses" and "missed".
  const stem = (word) => ENDINGS.reduce((rest, [ending, replacement]) => rest.replace(ending, replacement), word);

  // Return a text's words, and their stems, each as one string in which a phrase can be counted.
  function analyse(text) {
    const words = splitWords(text);
    return { words: ` ${words.join(" ")}`, stems: ` ${words.map(stem).join(" ")} ` };
  }

  // Return a query's terms, each as the phrases that count for it. An option, such as --max-error, is one phrase.
  function parseQuery(query) {
    const typed = query.toLowerCase().match(/[\p{L}\p{N}][\p{L}\p{N}_-]*/gu) ?? [];
    return typed
      .filter((word) => !FILLERS.has(word))
      .map((word) => {
        const own = analyse(word);
        const synonyms = SYNONYMS.filter(([searched]) => analyse(searched).stems === own.stems);
        return [own, ...synonyms.map(([, written]) => analyse(written))];
      });
  }

  // Return how often a term is in a field. A word that only begins with it, as while it is being typed, counts half.
  function countTerm(field, term) {
    return sum(term.map(({ stems, words }) => countIn(field.stems, stems) || countIn(field.words, words) / 2));
  }

  // Return how well a section matches one term. A heading counts most, and the page's title next.
  function scoreTerm({ title, page, text }, term) {
    const isWholeTitle = title.stems === term[0].stems;
    const opensText = text.stems.startsWith(term[0].stems);
    const inHeadings = 4 * Math.min(1, countTerm(title, term)) + 2 * Math.min(1, countTerm(page, term));
    return inHeadings + 2 * Math.log1p(countTerm(text, term)) + 4 * isWholeTitle + 2 * opensText;
  }

  // Return how many pairs of neighbouring terms are neighbours in a section too.
  function countPairs({ title, text }, terms) {
    const pairs = terms.slice(1).map((term, before) => terms[before][0].stems.trimEnd() + term[0].stems);
    return pairs.filter((pair) => title.stems.includes(pair) || text.stems.includes(pair)).length;
  }

  let index; // each section with its analysed fields, made at the first search

  // Return the sections that match any of the terms, the best first.
  // A term weighs more the fewer sections have it, and a section loses much for each term that it lacks.
  function rankSections(terms) {
    index ??= SECTIONS.map((section) => ({
      section,
      title: analyse(section.title),
      page: analyse(section.page),
      text: analyse(section.text),
    }));
    const scores = index.map((entry) => terms.map((term) => scoreTerm(entry, term)));
    const weights = terms.map((_, at) => Math.log1p(index.length / (1 + scores.filter((row) => row[at]).length)));
    const ranked = index.map((entry, row) => {
      const matched = sum(weights.filter((_, at) => scores[row][at])) / sum(weights);
      const points = sum(weights.map((weight, at) => weight * scores[row][at]));
      const isReference = /^(api|commands)\./.test(entry.section.url);
      const boost = (1 + countPairs(entry, terms)) * (isReference ? 0.7 : 1);
      return { section: entry.section, score: points * matched ** 2 * boost };
    });
    ranked.sort((one, other) => other.score - one.score);
    return ranked.filter(({ score }) => score > 0).map(({ section }) => section);
  }

  // Return the first few sections, so that no one page fills the list.
  function chooseShown(sections) {
    const shown = [];
    for (const section of sections) {
      if (shown.filter(({ page }) => page === section.page).length < MOST_OF_A_PAGE) shown.push(section);
    }
    return shown.slice(0, MOST_RESULTS);
  }

  function makeElement(tag, properties, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

  // Return a link to a section, with its words around the first term that its text has.
  function makeLink(section, terms) {
    const text = section.text.toLowerCase();
    const places = terms.flat().map(({ stems }) => text.search(`\\b${stems.trim().replaceAll(" ", "\\w*\\W+")}`));
    const start = Math.max(0, (places.find((place) => place >= 0) ?? 0) - 40);
    const title = section.title === section.page ? section.page : `${section.page}: ${section.title}`;
    const excerpt = `${start ? "…" : ""}${section.text.slice(start, start + 140)}…`;
    return makeElement("a", { href: new URL(section.url, ROOT) }, makeElement("strong", {}, title), excerpt);
  }

  const box = makeElement("input", { id: "search", type: "search", placeholder: "Search", ariaLabel: "Search the manual" });
  const results = makeElement("div", { id: "found", hidden: true, onclick: () => (results.hidden = true) });
  box.oninput = () => {
    const terms = parseQuery(box.value);
    const links = terms.length ? chooseShown(rankSections(terms)).map((section) => makeLink(section, terms)) : [];
    results.replaceChildren(...(links.length ? links : [makeElement("p", {}, "Nothing was found.")]));
    results.hidden = !terms.length;
  };
  box.onkeydown = (event) => {
    if (event.key === "Enter") results.querySelector("a")?.click();
  };
  document.querySelector(".md-header__inner").append(box, results);
})();

// Show answers: a card for one, and for many a table of which one page at a time is in the document.
const PAGE_ROWS = 100;
const LONG_TEXT = 40;
const MOST_COLUMNS = 30; // of the inputs, that are shown. A download has them all
const MOST_LETTERS = 500; // likewise, of each cell
let shownResults = null; // the table in the document, which stays until another has rows

function showCard(row, notices = []) {
  const likeliest = row.answer.abstain && `Likeliest: ${likeliestTexts(row).join(", ")}.`;
  const lines = [...explanation(row), likeliest, ...notices].filter(Boolean);
  const words = element(
    "div",
    {},
    element("p", { className: "name" }, row.name),
    element("h2", {}, verdictOf(row.answer)),
    ...lines.map((line) => element("p", {}, line)),
  );
  $("answer").replaceChildren(
    element("article", { className: styleOf(row.answer) }, row.picture && thumbnail(row.picture), words),
  );
  $("answer").scrollIntoView({ block: "nearest" });
}

// Return the names of the input columns that any of these rows has. The rows of one response share their list.
const listColumns = (rows) => [...new Set([...new Set(rows.map((row) => row.columns))].flat())];

// Return a row's inputs under these columns, with an empty text where its file has no such column.
function pickInputs(row, columns) {
  const inputs = new Map(row.columns.map((name, position) => [name, row.inputs[position]]));
  return columns.map((name) => inputs.get(name) ?? "");
}

// Return the cell of one input. It carries its column's name, which a phone shows in place of the table's header.
function makeInputCell(text, column) {
  const shown = text.length > MOST_LETTERS ? `${text.slice(0, MOST_LETTERS)}…` : text;
  const cell = element("td", { className: text.length > LONG_TEXT ? "input long" : "input" }, shown);
  cell.dataset.column = column;
  return cell;
}

function makeTableRow(row, columns) {
  const verdict = element("strong", {}, verdictOf(row.answer));
  return element(
    "tr",
    { className: styleOf(row.answer) },
    element("td", {}, row.picture && thumbnail(row.picture), row.name),
    element("td", { className: "answer" }, verdict, element("small", {}, explanation(row).join(" "))),
    element("td", { className: "likeliest" }, ...likeliestTexts(row).map((each) => element("span", {}, each))),
    ...pickInputs(row, columns).map((text, position) => makeInputCell(text, columns[position])),
  );
}

// The answers of one run, with their notices, their filter and their pages.
class Results {
  rows = [];
  unsent = []; // a row for each file that a stopped run has not finished
  page = 0;
  filter = "all";

  constructor(run, notices) {
    this.run = run;
    this.notices = new Set(notices);
  }

  // Append the rows of one response.
  add(part) {
    this.rows.push(...part.rows);
    this.header ??= part.csv_header;
    for (const notice of part.notices ?? []) this.notices.add(notice);
    this.takeOver();
  }

  // Set the rows of the unfinished files. A run that has no answer at all does not replace an earlier table.
  setUnsent(rows) {
    this.unsent = rows;
    if (shownResults === this) this.show();
    else if (!shownResults && rows.length > 1 && !this.run.isCancelled) this.takeOver();
  }

  // Make this the table in the document, and scroll to it if it is new there.
  takeOver() {
    const isNew = shownResults !== this;
    shownResults = this;
    this.show();
    if (isNew) $("outcome").scrollIntoView({ block: "start" });
  }

  // Return the rows that pass the filter.
  listWanted() {
    const rows = this.rows.concat(this.unsent);
    if (this.filter === "all") return rows;
    if (this.filter === "abstains") return rows.filter(({ answer }) => answer.abstain);
    return rows.filter(({ answer }) => outcomeOf(answer) === this.filter);
  }

  // Update all that stands around the table, and draw the table again if its visible rows have changed.
  show() {
    this.showCounts();
    const wanted = this.listWanted();
    const start = this.page * PAGE_ROWS;
    const visible = wanted.slice(start, start + PAGE_ROWS);
    const { model, files } = this.run;
    $("source").textContent = `Answers of ${model} to ${files.length > 1 ? `${count(files.length)} files` : files[0].name}`;
    $("notices").replaceChildren(...[...this.notices].map((notice) => element("li", {}, notice)));
    $("shown").textContent = visible.length
      ? `${count(start + 1)}–${count(start + visible.length)} of ${count(wanted.length)}`
      : "none";
    $("previous").disabled = !this.page;
    $("next").disabled = start + PAGE_ROWS >= wanted.length;
    $("download").textContent = `Download ${this.filter === "all" ? "all" : count(wanted.length)} as CSV`;
    $("download").disabled = this.run.isWorking || !wanted.length;
    $("inputs-choice").hidden = this.run.takesImages;
    $("continue").hidden = !this.unsent.length;
    $("results").hidden = false;
    if (visible.length !== this.drawn?.length || visible.some((row, at) => row !== this.drawn[at])) this.draw(visible);
  }

  // Say how many rows have each outcome, and offer those outcomes in the filter.
  showCounts() {
    const rows = this.rows.concat(this.unsent);
    const counts = {};
    for (const { answer } of rows) counts[outcomeOf(answer)] = (counts[outcomeOf(answer)] ?? 0) + 1;
    const outcomes = Object.keys(OUTCOMES).filter((outcome) => counts[outcome]);
    const parts = outcomes.map((outcome) => `${count(counts[outcome])} ${OUTCOMES[outcome]}`);
    $("counts").textContent = `${count(rows.length)} in all: ${parts.join(", ")}.`;
    if (this.offered === outcomes.join()) return; // an open menu would close
    this.offered = outcomes.join();
    if (!["all", "abstains", ...outcomes].includes(this.filter)) Object.assign(this, { filter: "all", page: 0 });
    $("filter").replaceChildren(
      new Option("everything", "all"),
      new Option("abstentions", "abstains"),
      ...outcomes.map((outcome) => new Option(OUTCOMES[outcome], outcome)),
    );
    $("filter").value = this.filter;
  }

  // Fill the table with these rows.
  draw(visible) {
    this.drawn = visible;
    const columns = listColumns(visible).slice(0, MOST_COLUMNS);
    const headings = ["Input", "Answer", "Likeliest", ...columns].map((name) => element("th", { scope: "col" }, name));
    document.querySelector("thead").replaceChildren(element("tr", {}, ...headings));
    document.querySelector("tbody").replaceChildren(...visible.map((row) => makeTableRow(row, columns)));
  }

  turnTo(page) {
    this.page = page;
    this.show();
    document.querySelector(".scroll").scrollTop = 0;
  }

  // Save the rows that pass the filter, from every page.
  download(withInputs) {
    const name = this.filter === "all" ? "answers.csv" : `answers-${this.filter}.csv`;
    saveCsv(formatCsv(this.listWanted(), this.header, withInputs && !this.run.takesImages), name);
  }
}

// Write answers as a CSV in which a user's text stays text in a spreadsheet.
// These two patterns are those of calwrap/formatting/spreadsheets.py.
const FORMULA = /^'*(?:\s*[=+@-]|[\t\r])/;
const PLAIN_NUMBER = /^[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$/;
const BYTE_ORDER_MARK = "\ufeff"; // without it, Excel garbles accents

// Return the records of a CSV that the server wrote, without their line ends. A quoted cell may hold a line break.
function splitRecords(csv) {
  const records = csv.match(/[^"\n]*(?:"[^"]*"[^"\n]*)*\n/g) ?? [];
  return records.map((record) => record.replace(/\r?\n$/, ""));
}

// Return a text as a quoted cell, with a leading apostrophe if a spreadsheet would run it as a formula.
function formatCell(text) {
  if (!text) return "";
  const guard = FORMULA.test(text) && !PLAIN_NUMBER.test(text) ? "'" : "";
  return `"${guard}${text.replaceAll('"', '""')}"`;
}

// Return the record of an input that the server wrote none for. It holds only the path and the error.
function formatFailure(row, headings) {
  const cells = { path: row.name, error: row.answer.error };
  return headings.map((heading) => formatCell(cells[heading])).join(",");
}

// Return the CSV of these rows, as parts of a Blob. `header` is the server's, if any response had one.
function formatCsv(rows, header, withInputs) {
  const [headerRecord] = splitRecords(header ?? "path,error\n");
  const headings = headerRecord.replaceAll('"', "").split(",");
  const columns = withInputs ? listColumns(rows) : [];
  const inputHeadings = columns.map((name) => (headings.includes(name.toLowerCase()) ? `input ${name}` : name));
  const joinCells = (record, cells) => [record, ...cells.map(formatCell)].join(",") + "\n";
  const lines = rows.map((row) => joinCells(row.csv ?? formatFailure(row, headings), pickInputs(row, columns)));
  return [withInputs ? BYTE_ORDER_MARK : "", joinCells(headerRecord, inputHeadings), ...lines];
}

function saveCsv(parts, name) {
  const address = URL.createObjectURL(new Blob(parts, { type: "text/csv" }));
  element("a", { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}

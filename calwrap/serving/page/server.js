// Requests to the server.

// The server read the request and refused it, so other files may still fare better.
class Refused extends Error {}
// The server is busy or out of reach, so the same request may succeed in a moment.
class Unavailable extends Error {}
const PASSING_STATUSES = [408, 429, 502, 503, 504];

// Send a request with the token, and return its JSON. Throw an error whose message a visitor can act on.
async function call(path, options) {
  const token = $("token").value.trim();
  const wrong = "That token is wrong. Check it, and enter it again.";
  if (/[^ -~]/.test(token)) throw new Error(wrong);
  let response, text;
  try {
    response = await fetch(path, {
      ...options,
      headers: { ...options?.headers, ...(token && { Authorization: `Bearer ${token}` }) },
    });
    text = await response.text();
  } catch {
    throw new Unavailable("The connection to the server was lost. Check that it is running, and try again.");
  }
  if (response.status === 401) {
    $("auth").hidden = false;
    throw new Error(token ? wrong : "Enter this server's token.");
  }
  let body = null;
  try {
    body = JSON.parse(text);
  } catch {
    /* a proxy's own page */
  }
  if (body?.format) return body; // also where every row has an error of its own
  const isPassing = PASSING_STATUSES.includes(response.status);
  if (typeof body?.error === "string") throw isPassing ? new Unavailable(body.error) : new Refused(body.error);
  if (response.status === 413) throw new Refused("A proxy in front of the server refused this as too large (413).");
  if (response.status === 500) throw new Refused("The server failed on this (500).");
  const proxy = `A proxy answered in place of the server (status ${response.status}). The server may be down or busy, so try again shortly.`;
  throw isPassing ? new Unavailable(proxy) : new Error(proxy);
}

// Ask a model for answers.
// Each row of the result has its `answer`, its `inputs` with their `columns`, its `likeliest` classes, its record in
// the `csv`, and the file's `threshold`.
async function predict(model, query, options) {
  const found = await call(`models/${encodeURIComponent(model)}/predict?details=true${query}`, {
    method: "POST",
    ...options,
  });
  const { threshold, columns, rows, csv_header, csv_rows } = found.details;
  const records = splitRecords(csv_rows);
  return {
    csv_header,
    more: found.more,
    notices: found.notices,
    rows: found.predictions.map((answer, at) => ({ answer, threshold, columns, csv: records[at], ...rows[at] })),
  };
}

function predictJson(model, body) {
  return predict(model, "", { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } });
}

// Return the answers to a file, from the row `start` on. If the table is long, they are a part, and `more` is true.
function predictFile(model, { file, name, refusal }, start, withPaths) {
  if (refusal) throw new Refused(refusal);
  const body = new FormData();
  body.append("file", file, name);
  return predict(model, `&start=${start}&paths=${withPaths}`, { body });
}

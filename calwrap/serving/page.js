const MOST_ROWS = 1000; // of a table. `calwrap predict` takes any number
const INVITATIONS = {
  images: "Drop an image here, or choose several",
  text: 'Or drop a CSV with a "text" column here',
  rows: "Or drop a CSV with these columns here",
  scores: "Drop a CSV of class scores here",
  tensors: "This model takes tensors, which only a program can send.",
};
const $ = (id) => document.getElementById(id);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
let manifests = {}, forms = {}, asked = null, latest = 0;

// The server read the request and refused it, so other files may still fare better.
class Refused extends Error {}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function call(path, options) {
  const token = $("token").value.trim(), wrong = "That token is wrong. Check it, and enter it again.";
  if (/[^ -~]/.test(token)) throw new Error(wrong);
  let response, text;
  try {
    response = await fetch(path, { ...options, headers: { ...options?.headers, ...(token && { Authorization: `Bearer ${token}` }) } });
    text = await response.text();
  } catch {
    throw new Error("The connection to the server was lost. Check that it is running, and try again.");
  }
  if (response.status === 401) {
    $("auth").hidden = false;
    throw new Error(token ? wrong : "Enter this server's token.");
  }
  let body = null;
  try { body = JSON.parse(text); } catch { /* a proxy's own page */ }
  if (response.ok && body?.format) return body;
  if (typeof body?.error === "string") throw new Refused(body.error);
  if (response.status === 413) throw new Refused("A proxy in front of the server refused this as too large (413).");
  throw new Error(`A proxy answered in place of the server (status ${response.status}). The server may be down or busy, so try again shortly.`);
}

function reason(answer, manifest) {
  if (answer.reason === "invalid") return "The model's scores for this input are not numbers.";
  if (answer.column) return `Its “${answer.column}” is unlike any it was calibrated on, so that figure cannot be trusted.`;
  if (answer.reason === "novel") return "This input is unlike those it was calibrated on, so that figure cannot be trusted.";
  if (!answer.reason) return "";
  if (answer.unsure) return `It is unsure of: ${answer.unsure.join(", ")}.`;
  const byClass = answer.decision || manifest.promises.some((each) => each.class !== null && each.delta);
  return byClass ? "That is too unsure for what a mistake would cost." : `That is below the ${percent(manifest.threshold)} that it needs to answer.`;
}

function card(name, answer, picture) {
  const own = answer.labels ? answer.labels.join(", ") || "No label" : answer.class, decided = answer.decision ?? own;
  let verdict = "No answer", lines = [answer.error];
  if (!answer.error) {
    const sure = percent(answer.confidence);
    const confidence = decided === own ? `Confidence ${sure}.` : `The model itself says ${own}, with a confidence of ${sure}.`;
    verdict = answer.abstain ? "Abstains" : decided;
    lines = [
      (answer.abstain ? `Best guess: ${decided}. ` : "") + confidence,
      reason(answer, manifests[$("model").value]),
      answer.truncated && "The text was cut short: the model read only its start.",
    ];
  }
  const words = element("div", {}, element("p", { className: "name" }, name), element("h2", {}, verdict),
    ...lines.filter(Boolean).map((line) => element("p", {}, line)));
  const image = picture && !answer.error ? [element("img", { alt: "", src: URL.createObjectURL(picture), onerror() { this.remove(); } })] : [];
  return element("article", { className: answer.error ? "failed" : answer.abstain ? "abstains" : "" }, ...image, words);
}

const route = () => `models/${encodeURIComponent($("model").value)}/predict`;

async function* fileCards(file) {
  const body = new FormData(), isImage = forms[$("model").value].takes === "images";
  body.append("file", file);
  try {
    for (let start = 0, more = true; more;) {
      const found = await call(isImage ? route() : `${route()}?start=${start}`, { method: "POST", body });
      yield found.predictions.map((each) => (isImage ? card(file.name, each, file) : card(`${file.name}, id ${each.id}`, each)));
      start += found.predictions.length;
      more = found.more && start < MOST_ROWS;
      if (found.more && !more) yield [card(file.name, { error: `Only its first ${start} rows are shown. Use calwrap predict for them all.` })];
    }
  } catch (error) {
    if (!(error instanceof Refused)) throw error;
    yield [card(file.name, { error: error.message })];
  }
}

async function answerFiles(files, isCurrent) {
  let done = 0;
  try {
    for (const file of files) {
      $("status").textContent = `Working on ${done + 1} of ${files.length}: ${file.name}`;
      if (files.length > 1) Object.assign($("progress"), { max: files.length, value: done });
      for await (const cards of fileCards(file)) {
        if (!isCurrent()) return;
        $("answer").append(...cards);
      }
      done += 1;
    }
  } catch (error) {
    if (isCurrent()) $("answer").append(...files.slice(done).map((file) => card(file.name, { error: "See the message above." })));
    throw error;
  }
}

async function answerForm(isCurrent) {
  const isText = forms[$("model").value].takes === "text";
  const row = Object.fromEntries([...$("fields").querySelectorAll("input")].map((each) => [each.name, each.value]));
  const body = JSON.stringify(isText ? { texts: [$("text").value] } : { rows: [row] });
  const { predictions } = await call(route(), { method: "POST", body, headers: { "Content-Type": "application/json" } });
  if (isCurrent()) $("answer").append(card(isText ? $("text").value.slice(0, 200) : "", predictions[0]));
}

function showForm() {
  const { takes, fields } = forms[$("model").value];
  $("form").hidden = takes !== "text" && !fields.length;
  $("sentence").hidden = takes !== "text";
  $("invitation").textContent = INVITATIONS[takes];
  $("file").accept = takes === "images" ? "image/*" : ".csv,.tsv,.txt,.jsonl";
  $("fields").replaceChildren(...fields.map((field, at) => {
    const input = element("input", { name: field.name, placeholder: field.numeric ? "a number" : "" });
    input.setAttribute("list", `known-${at}`);
    return element("label", {}, field.name, input, element("datalist", { id: `known-${at}` }, ...field.categories.map((each) => new Option(each))));
  }));
}

async function update(job) {
  const turn = ++latest, isCurrent = () => turn === latest;
  asked = job ?? asked;
  for (const image of $("answer").querySelectorAll("img")) URL.revokeObjectURL(image.src);
  $("answer").replaceChildren();
  $("error").textContent = "";
  $("progress").removeAttribute("value");
  $("progress").hidden = false;
  try {
    if (!$("model").value) {
      ({ models: manifests, forms } = await call("models"));
      $("model").replaceChildren(...Object.keys(manifests).map((name) => new Option(name, name)));
      showForm();
    }
    await asked?.(isCurrent);
  } catch (error) {
    if (isCurrent()) $("error").textContent = error.message;
  }
  if (!isCurrent()) return;
  $("progress").hidden = true;
  $("status").textContent = "";
}

function take(list) {
  const files = [...list];
  if (files.length) update((isCurrent) => answerFiles(files, isCurrent));
}

$("file").onchange = () => { take($("file").files); $("file").value = ""; };
$("form").onsubmit = (event) => { event.preventDefault(); update(answerForm); };
$("token").onchange = () => update();
$("model").onchange = () => {
  if (forms[$("model").value].takes !== "images" || $("file").accept !== "image/*") asked = null;
  showForm();
  update();
};
document.ondragover = (event) => { event.preventDefault(); $("drop").className = "over"; };
document.ondragleave = () => { $("drop").className = ""; };
document.ondrop = (event) => { event.preventDefault(); $("drop").className = ""; take(event.dataTransfer.files); };
update();

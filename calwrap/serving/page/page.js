// Handle the visitor's actions: choosing a model, typing a row or a text, and dropping files.
const INVITATIONS = {
  images: "Drop images or a folder here, or choose some",
  text: "Or drop a CSV with a column of texts here",
  rows: "Or drop a CSV with these columns here",
  scores: "Drop a CSV of class scores here",
  tensors: "This model takes tensors, which only a program can send.",
};
let forms = {}; // what each model takes, by its name
let run = null; // the latest work on a drop of files
let cardJob = null; // the job that answers the single input on the card
let cardTurn = 0; // the number of the newest such job
let working = 0; // how many jobs are under way

const takes = () => forms[$("model").value]?.takes;
const fields = () => [...$("fields").querySelectorAll("input")];

// Do a job with the progress bar in view, and show its error unless `isCurrent()` has become false.
async function work(job, isCurrent = () => true) {
  $("error").textContent = "";
  if (!working) $("progress").removeAttribute("value");
  working += 1;
  $("progress").hidden = false;
  try {
    await job();
  } catch (error) {
    if (isCurrent()) {
      $("error").textContent = error.message;
      if ($("model").value) $("error").scrollIntoView({ block: "nearest" });
    }
  }
  working -= 1;
  $("progress").hidden = !working;
  if (!working) $("status").textContent = "";
}

// Clear the card, and fill it by this job, if there is one. The table is left as it is.
function updateCard(job) {
  const turn = ++cardTurn;
  const isCurrent = () => turn === cardTurn;
  cardJob = job;
  $("answer").replaceChildren();
  for (const each of fields()) each.ariaInvalid = false;
  return work(() => job?.(isCurrent), isCurrent);
}

// Start or continue a run, and cancel any other.
function proceedWith(next) {
  if (run) run.isCancelled = true;
  run = next;
  next.isCancelled = false;
  return work(
    () => next.proceed(),
    () => !next.isCancelled,
  );
}

// Answer the files that were dropped or chosen: a lone image on the card, and anything else in the table.
async function answerFiles(found) {
  const files = found.filter(({ isLeftOut }) => !isLeftOut);
  const notices = describeLeftOut(found);
  if (!takes()) return loadModels();
  if (!files.length) throw new Error(["There is no file here that the model can read.", ...notices].join(" "));
  if (takes() === "images" && files.length === 1)
    return updateCard((isCurrent) => answerImage(files[0], notices, isCurrent));
  updateCard(null);
  return proceedWith(new Run($("model").value, files, notices));
}

// Send one image, and show its answer.
async function answerImage(upload, notices, isCurrent) {
  const [row] = (await predictFile($("model").value, upload, 0, false)).rows;
  if (isCurrent()) showCard({ ...row, name: upload.name, picture: !row.answer.error && upload.file }, notices);
}

// Send the typed text or row, show its answer, and mark the field that is to blame for a refusal.
async function answerForm(isCurrent) {
  const isText = takes() === "text";
  const values = Object.fromEntries(fields().map((each) => [each.name, each.value]));
  const part = await predictJson($("model").value, isText ? { texts: [$("text").value] } : { rows: [values] });
  if (!isCurrent()) return;
  const [row] = part.rows;
  showCard({ ...row, name: isText ? $("text").value.slice(0, 200) : "" }, part.notices);
  for (const each of fields())
    each.ariaInvalid = each.name === row.answer.column || Boolean(row.answer.error?.includes(`"${each.name}"`));
}

// Show the inputs that the chosen model takes, and keep what was typed in fields of the same name.
function showForm() {
  const typed = Object.fromEntries(fields().map((each) => [each.name, each.value]));
  const wanted = forms[$("model").value].fields;
  $("form").hidden = takes() !== "text" && !wanted.length;
  $("sentence").hidden = takes() !== "text";
  $("invitation").textContent = INVITATIONS[takes()];
  $("file").accept = takes() === "images" ? "image/*" : ".csv,.tsv,.txt,.jsonl";
  $("fields").replaceChildren(
    ...wanted.map((field, at) => {
      const value = Object.hasOwn(typed, field.name) ? typed[field.name] : "";
      const input = element("input", { name: field.name, value, placeholder: field.numeric ? "a number" : "" });
      input.setAttribute("list", `known-${at}`);
      return element(
        "label",
        {},
        field.name,
        input,
        element("datalist", { id: `known-${at}` }, ...field.categories.map((each) => new Option(each))),
      );
    }),
  );
}

// Ask the server what its models take, and show the first one's form.
async function loadModels() {
  ({ forms } = await call("models"));
  $("model").replaceChildren(...Object.keys(forms).map((name) => new Option(name, name)));
  showForm();
}

const take = (files) => work(async () => answerFiles(await files));

$("file").onchange = () => {
  take([...$("file").files].map((file) => ({ file, name: file.name })));
  $("file").value = "";
};
$("form").onsubmit = (event) => {
  event.preventDefault();
  updateCard(answerForm);
};
$("form").oninput = () => {
  if (cardJob) updateCard(null); // its answer was to other values
};
$("token").onchange = () => {
  if (!$("model").value) work(loadModels);
  else if (run && !run.isFinished && !run.isWorking) proceedWith(run);
  else updateCard(cardJob);
};
// Another model of images is asked about the same images. Any other table stays, under its own model's name.
$("model").onchange = () => {
  const keepsImages = takes() === "images" && $("file").accept === "image/*";
  showForm();
  updateCard(keepsImages ? cardJob : null);
  if (keepsImages && run?.takesImages) proceedWith(new Run($("model").value, run.files, run.results.notices));
};
$("filter").onchange = () => {
  shownResults.filter = $("filter").value;
  shownResults.turnTo(0);
};
$("previous").onclick = () => shownResults.turnTo(shownResults.page - 1);
$("next").onclick = () => shownResults.turnTo(shownResults.page + 1);
$("download").onclick = () => shownResults.download($("with-inputs").checked);
$("continue").onclick = () => proceedWith(shownResults.run);
document.ondragover = (event) => {
  event.preventDefault();
  $("drop").className = "over";
};
document.ondragleave = () => {
  $("drop").className = "";
};
document.ondrop = (event) => {
  event.preventDefault();
  $("drop").className = "";
  if (event.dataTransfer.files.length) take(droppedFiles(event.dataTransfer, takes() === "images"));
};
work(loadModels);

// Put an answer into a visitor's words.
const OUTCOMES = {
  answered: "answered",
  low_confidence: "too unsure",
  novel: "unfamiliar",
  invalid: "without valid scores",
  error: "unreadable",
  unsent: "unfinished",
};
const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;
const count = (number) => number.toLocaleString("en");
const labelOf = (answer) => (answer.labels ? answer.labels.join(", ") || "No label" : answer.class);

// Return an answer's key in OUTCOMES.
function outcomeOf(answer) {
  if (answer.unsent) return "unsent";
  return answer.error ? "error" : (answer.reason ?? "answered");
}

// Return the CSS class of an answer's card or row.
function styleOf(answer) {
  if (answer.error) return "failed";
  return answer.abstain ? "abstains" : "";
}

// Return the headline of an answer.
function verdictOf(answer) {
  if (answer.error) return "No answer";
  if (answer.abstain) return "Abstains";
  return answer.decision ?? labelOf(answer);
}

// Return how many digits it takes to tell the confidence from the threshold.
function digitsFor({ answer, threshold }) {
  let digits = 1;
  while (
    digits < 5 &&
    answer.reason === "low_confidence" &&
    percent(answer.confidence, digits) === percent(threshold, digits)
  )
    digits += 1;
  return digits;
}

// Return a sentence on how sure the model is, after its best guess if it abstains.
function confidenceText(row) {
  const { answer } = row;
  const own = labelOf(answer);
  const decided = answer.decision ?? own;
  const sure = percent(answer.confidence, digitsFor(row));
  const confidence =
    decided === own ? `Confidence ${sure}.` : `The model itself says ${own}, with a confidence of ${sure}.`;
  return (answer.abstain ? `Best guess: ${decided}. ` : "") + confidence;
}

// Return a sentence on why the model abstains, or nothing if it answers.
function reasonText(row) {
  const { answer, threshold } = row;
  if (answer.reason === "invalid") return "The model's scores for this input are not numbers.";
  if (answer.column)
    return `Its “${answer.column}” is unlike any it was calibrated on, so that figure cannot be trusted.`;
  if (answer.reason === "novel")
    return "This input is unlike those it was calibrated on, so that figure cannot be trusted.";
  if (!answer.reason) return "";
  if (answer.unsure) return `It is unsure of: ${answer.unsure.join(", ")}.`;
  if (answer.confidence >= threshold) return "That is too unsure for what a mistake would cost.";
  return `That is below the ${percent(threshold, digitsFor(row))} that it needs to answer.`;
}

// Return the sentences that stand under a row's verdict.
function explanation(row) {
  if (row.answer.error) return [row.answer.error.replace(/^The request, row \d+: /, "")];
  return [
    confidenceText(row),
    reasonText(row),
    row.answer.truncated && "The text was cut short: the model read only a part of it.",
  ].filter(Boolean);
}

const likeliestTexts = (row) => row.likeliest.map(([name, share]) => `${name} ${percent(share)}`);

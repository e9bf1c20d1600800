// Turns one text into the inputs of a text file, by the rules in docs/formats.md.
const { Tokenizer } = require("@huggingface/tokenizers");
const { Tensor } = require("onnxruntime-web");

const LETTERS_FOR_A_TOKEN = 100; // a text is first cut to so many letters for each token that the model reads
// The characters beyond U+FFFF that BERT's normalizer sets apart as words.
const RARE_CHINESE = /[\u{20000}-\u{2A6DF}\u{2A700}-\u{2B81F}\u{2B920}-\u{2CEAF}\u{2F800}-\u{2FA1F}]/gu;

/** Return what an input holds, which its name says. */
function findRole(port) {
  const name = port.name.toLowerCase();
  if (name.includes("mask")) return "mask";
  if (name.includes("type") || name.includes("segment")) return "types";
  return name.includes("position") ? "positions" : "ids";
}

/** Return at most `count` items, cut from the end that the tokenizer's `truncation` names. */
function truncate(items, count, truncation) {
  return truncation.direction === "Left" ? items.slice(Math.max(0, items.length - count)) : items.slice(0, count);
}

/** Return the text with the two changes that this port's normalizer gets wrong made beforehand, as Python makes them. */
function mendNormalization(text, tokenizer) {
  const normalize = (letter) => tokenizer.normalizer?.(letter) ?? letter;
  const lowered = normalize("Σ").includes("σ") ? text.replaceAll("Σ", "σ") : text; // never the final form, ς
  return normalize("中") === " 中 " ? lowered.replace(RARE_CHINESE, " $& ") : lowered;
}

/** Return a text's token ids and their types. The library does not truncate, so that is done here. */
function encode(text, tokenizer, truncation) {
  const addSpecialTokens = (tokens) => tokenizer.post_processor?.(tokens, null, true) ?? { tokens };
  const room = truncation.max_length - addSpecialTokens([]).tokens.length;
  const shortened = truncate([...text], LETTERS_FOR_A_TOKEN * truncation.max_length, truncation).join("");
  const tokens = tokenizer.tokenize(mendNormalization(shortened, tokenizer));
  const encoding = addSpecialTokens(truncate(tokens, room, truncation));
  const ids = encoding.tokens.map((token) => tokenizer.token_to_id(token) ?? tokenizer.model.unk_token_id);
  return { ids, types: encoding.token_type_ids ?? ids.map(() => 0) };
}

/** Return a function from a text to its tensors. `definition` is the file's tokenizer.json, if it has one. */
function makeTextFeeder(ports, definition) {
  if (!definition) {
    const [port] = ports;
    return (text) => ({ [port.name]: new Tensor("string", [text], port.shape.map(() => 1)) });
  }
  const tokenizer = new Tokenizer(definition, { unk_token: definition.model.unk_token });
  const fixedLength = ports[0].shape[1];
  return (text) => {
    const { ids, types } = encode(text, tokenizer, definition.truncation);
    const length = typeof fixedLength === "number" ? fixedLength : Math.max(1, ids.length);
    const pad = (values, filler) => {
      const padding = Array(length - values.length).fill(filler);
      return definition.padding.direction === "Left" ? [...padding, ...values] : [...values, ...padding];
    };
    const byRole = {
      ids: pad(ids, definition.padding.pad_id),
      mask: pad(ids.map(() => 1), 0),
      types: pad(types, 0),
      positions: [...Array(length).keys()],
    };
    const makeTensor = (port) => new Tensor(port.type, byRole[findRole(port)], [1, length]);
    return Object.fromEntries(ports.map((port) => [port.name, makeTensor(port)]));
  };
}

module.exports = { makeTextFeeder };

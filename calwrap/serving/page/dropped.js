// Collect the files that were dropped, with those inside any folder. Each comes with its path as `name`.
// In a folder, the files that are `read` are sent, and those that are `unread` are refused with this `advice`.
const IMAGE_FILES = {
  read: /\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|ppm|pgm)$/i,
  unread: /\.(hei[cf]|avif|jxl|jp2|dng|cr[23]|nef|arw)$/i,
  advice: "Photos in this format cannot be read. Convert it to JPEG.",
};
const TABLE_FILES = {
  read: /\.(csv|tsv|txt|jsonl|ndjson)$/i,
  unread: /\.(xls[xmb]?|ods|numbers|parquet|json|gz)$/i,
  advice: "Tables in this format cannot be sent. Save the rows as a CSV.",
};
const CLUTTER = /^(\.|__MACOSX$|@eaDir$)/; // hidden, or added by an archiver or a network drive
const MOST_NAMED = 5; // of the files that are left out

// Return the files in a dropped folder, in order. One of another kind than `formats` knows is marked `isLeftOut`.
async function listFiles(entry, formats) {
  const name = entry.fullPath.slice(1);
  if (CLUTTER.test(entry.name)) return [];
  if (entry.isFile) {
    if (formats.unread.test(name)) return [{ name, refusal: formats.advice }];
    if (!formats.read.test(name)) return [{ name, isLeftOut: true }];
    return [{ name, file: await new Promise((resolve, reject) => entry.file(resolve, reject)) }];
  }
  const reader = entry.createReader();
  const entries = [];
  while (true) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!batch.length) break;
    entries.push(...batch);
  }
  entries.sort((one, other) => (one.name < other.name ? -1 : 1));
  return (await Promise.all(entries.map((each) => listFiles(each, formats)))).flat();
}

// Return all the files of a drop.
// Its items can be read only while the event lasts, so nothing is awaited until all have been taken.
async function droppedFiles(transfer, takesImages) {
  const found = [...transfer.items]
    .filter((item) => item.kind === "file")
    .map((item) => {
      const entry = item.webkitGetAsEntry();
      const file = item.getAsFile();
      if (entry?.isDirectory) return listFiles(entry, takesImages ? IMAGE_FILES : TABLE_FILES);
      return [{ name: file.name, file }];
    });
  return (await Promise.all(found)).flat();
}

// Return a list with a notice of the files that are left out, or an empty list if there are none.
function describeLeftOut(files) {
  const names = files.filter(({ isLeftOut }) => isLeftOut).map(({ name }) => name);
  if (!names.length) return [];
  const others = names.length > MOST_NAMED ? ` and ${count(names.length - MOST_NAMED)} more` : "";
  return [`Files of other kinds are left out: ${names.slice(0, MOST_NAMED).join(", ")}${others}.`];
}

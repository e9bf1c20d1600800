// The files that were dropped, with those inside any folder. Each comes with its path as `name`.
const IMAGE_NAME = /\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|ppm|pgm)$/i, TABLE_NAME = /\.(csv|tsv|txt|jsonl|ndjson)$/i;

async function filesIn(entry, wanted) {
  const name = entry.fullPath.slice(1);
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) return wanted.test(name) ? [{ name, file: await new Promise((...ends) => entry.file(...ends)) }] : [];
  const reader = entry.createReader(), entries = [];
  for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length;) entries.push(...some);
  entries.sort((one, other) => (one.name < other.name ? -1 : 1));
  return (await Promise.all(entries.map((each) => filesIn(each, wanted)))).flat();
}

// The items can be read only while the event lasts, so nothing is awaited until all have been taken.
async function droppedFiles(transfer, takesImages) {
  const found = [...transfer.items].filter((item) => item.kind === "file").map((item) => {
    const entry = item.webkitGetAsEntry(), file = item.getAsFile();
    return entry?.isDirectory ? filesIn(entry, takesImages ? IMAGE_NAME : TABLE_NAME) : [{ name: file.name, file }];
  });
  return (await Promise.all(found)).flat();
}

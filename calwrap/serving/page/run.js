// Send files to a model one after another, and gather their answers in a table.
const RETRY_SECONDS = [0.5, 1, 2, 4, 8]; // the waits before each further try of a request

// Return the row of a file that has no answer. `unsent` means that the run stopped before the file was finished.
function makeFailedRow(name, error, unsent = false) {
  return { name, answer: { error, unsent }, likeliest: [], columns: [], inputs: [] };
}

// The work on one drop of files. It remembers how far it has come, so that it can go on after a failure.
class Run {
  fileNumber = 0; // of the file that is being sent
  start = 0; // the first of that file's rows that has no answer yet
  isWorking = false;
  isCancelled = false; // a newer run has begun

  constructor(model, files, notices) {
    this.model = model;
    this.files = files;
    this.takesImages = forms[model].takes === "images";
    this.results = new Results(this, notices);
  }

  get isFinished() {
    return this.fileNumber === this.files.length;
  }

  // Send whatever has no answer yet. If that fails, keep what is done, and give each remaining file a row that says so.
  async proceed() {
    this.isWorking = true;
    this.results.setUnsent([]);
    try {
      const sizes = await Promise.all(this.files.map(({ file }) => this.measureFile(file)));
      $("progress").max = sizes.reduce((total, size) => total + size);
      while (!this.isFinished && !this.isCancelled) {
        await this.sendPart(this.files[this.fileNumber]);
        $("progress").value = this.results.rows.length;
      }
    } finally {
      this.isWorking = false;
      this.results.setUnsent(this.listUnsent());
    }
  }

  // Return a file's share of the progress bar: 1 for an image, and for a table its number of lines.
  async measureFile(file) {
    if (this.takesImages || !file || file.size > 2 ** 27) return 1;
    return (await file.text()).split("\n").length;
  }

  // Send a file, and add the answers to its next rows. A refused file gets a row, unless there is nothing else to show.
  async sendPart(upload) {
    const hasSeveral = this.files.length > 1;
    let part;
    try {
      part = await this.askPatiently(upload, hasSeveral);
    } catch (error) {
      if (!(error instanceof Refused && (hasSeveral || this.start))) throw error;
      part = { rows: [makeFailedRow(upload.name, error.message)] };
    }
    if (this.isCancelled) return;
    for (const row of part.rows) {
      if (this.takesImages) Object.assign(row, { name: upload.name, picture: !row.answer.error && upload.file });
      else row.name ??= hasSeveral ? `${upload.name}: ${row.answer.id}` : row.answer.id;
    }
    this.start = part.more ? this.start + part.rows.length : 0;
    if (!part.more) this.fileNumber += 1;
    this.results.add(part);
  }

  // Return the answers to a file's next rows, and try again for a while if the server is unavailable.
  async askPatiently(upload, withPaths) {
    for (const seconds of RETRY_SECONDS) {
      $("status").textContent = `Working on ${upload.name}`;
      try {
        return await predictFile(this.model, upload, this.start, withPaths);
      } catch (error) {
        if (!(error instanceof Unavailable) || this.isCancelled) throw error;
      }
      $("status").textContent = "The server is busy or out of reach. Trying again…";
      await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
    }
    return predictFile(this.model, upload, this.start, withPaths);
  }

  // Return a row for each file that is not finished.
  listUnsent() {
    return this.files.slice(this.fileNumber).map(({ name }, position) => {
      const isBegun = position === 0 && this.start > 0;
      const when = isBegun ? `after the first ${count(this.start)} rows of ${name}` : `before ${name}`;
      return makeFailedRow(name, `The run stopped ${when}.`, true);
    });
  }
}

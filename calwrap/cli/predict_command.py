from pathlib import Path
from typing import Any

import click

import calwrap
from calwrap.cli import flags
from calwrap.cli.output import print_json, print_table
from calwrap.formatting.wording import number
from calwrap.schema.errors import CalwrapError, listing
from calwrap.schema.results import Prediction


@click.command("predict")
@click.argument("model", type=flags.PATH)
@click.argument("paths", type=flags.PATH, nargs=-1, required=True)
@click.option("--csv", "csv_file", type=flags.PATH, help="Write the answers to this CSV file.")
@flags.compute
@flags.as_json
def command(
    model: Path, paths: tuple[Path, ...], csv_file: Path | None, as_json: bool, seed: int | None, **chosen: Any
) -> None:
    """Classify image files, the images in folders, or the rows of an .npz or .h5."""
    from calwrap.formatting.spreadsheets import csv_text
    from calwrap.runtime.predictions import csv_columns, predict_files
    from calwrap.system.files import writable_file, write_atomically

    if csv_file:
        writable_file(csv_file, model, *paths)
    predictor = calwrap.Predictor(model, **flags.given(chosen))
    records = predict_files(predictor, paths)
    if csv_file:
        columns = csv_columns(predictor.manifest)
        write_atomically(csv_file, csv_text(columns, records).encode("utf-8", "backslashreplace"))
    if as_json:
        print_json({"format": 1, "predictions": records})
    elif csv_file:
        click.echo(f"Wrote {len(records):,} rows to {csv_file}")
    else:
        print_table(["path", "class", "confidence", ""], [_row(record) for record in records], (0, 1, 3))
    if failed := [record["error"] for record in records if "error" in record]:
        raise CalwrapError(f"{len(failed):,} of {len(records):,} files got no answer. The first: {failed[0]}")


def _row(record: Prediction) -> list[str]:
    if "error" in record:
        return [record["path"], "", "", "error: " + record["error"].removeprefix(record["path"]).strip()]
    verdict = f"abstain: {str(record['reason']).replace('_', ' ')}" if record["abstain"] else ""
    if "labels" in record:
        verdict += f"  unsure of: {listing(record['unsure'])}" if record["unsure"] else ""
        return [record["path"], listing(record["labels"]) or "(none)", number(record["confidence"]), verdict]
    if record.get("decision", record["class"]) != record["class"]:
        verdict = f"decision: {record['decision']}  {verdict}".strip()
    if len(shortlist := record.get("prediction_set", ())) > 1:
        verdict = f"{verdict}  one of: {listing(shortlist)}".strip()
    return [record["path"], record["class"], number(record["confidence"]), verdict]

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

import calwrap
from calwrap.cli import flags
from calwrap.cli.output import print_json, print_table, printable
from calwrap.formatting.wording import number
from calwrap.schema.errors import CalwrapError, listing
from calwrap.schema.results import Prediction


@click.command("predict")
@click.argument("model", type=flags.PATH)
@click.argument("paths", type=flags.PATH, nargs=-1, required=True)
@click.option("--csv", "csv_file", type=flags.PATH, help="Write the answers to this CSV file.")
@click.option("--id", "id_column", metavar="COLUMN", help="The column that names a table's rows. [default: id]")
@click.option("--probabilities", is_flag=True, help="Also give each class's probability.")
@flags.compute
@flags.as_json
def command(
    model: Path,
    paths: tuple[Path, ...],
    csv_file: Path | None,
    id_column: str | None,
    probabilities: bool,
    as_json: bool,
    seed: int | None,
    **chosen: Any,
) -> None:
    """Classify images, the images in folders, or the rows of a CSV, Parquet, JSON lines, .npz or .h5 file."""
    from calwrap.data.tables.formats import is_table_file
    from calwrap.runtime.answer_tables import answer_tables, written_as_csv
    from calwrap.runtime.predictor import model_of
    from calwrap.system.outputs import ANSWERS, writable_file

    if csv_file:
        writable_file(csv_file, ANSWERS, model, *paths)
    predictor = calwrap.Predictor(model, **flags.given(chosen))
    loaded = model_of(predictor)
    if not (loaded.modality.reads_tables and all(map(is_table_file, paths))):
        if id_column:
            raise CalwrapError("--id names a column, so it needs tables, and a file that takes them.")
        return _predict_files(predictor, paths, csv_file, probabilities, as_json)
    blocks = answer_tables(loaded, paths, id_column, chosen["batch_size"])
    if csv_file:
        blocks = written_as_csv(blocks, csv_file, loaded, probabilities, with_path=len(paths) > 1)
    if as_json:
        return _print_json_blocks(list(block.records(loaded, probabilities)) for block in blocks)
    if csv_file:
        return click.echo(printable(f"Wrote {sum(len(block.rows.ids) for block in blocks):,} rows to {csv_file}"))
    for turn, block in enumerate(blocks):
        rows = [_row(record, record["id"]) for record in block.records(loaded, probabilities)]
        print_table(None if turn else ["id", "class", "confidence", ""], rows, (0, 1, 3))
    return None


def _print_json_blocks(blocks: Iterable[list[Prediction]]) -> None:
    """One document, with a line for each row."""
    for turn, block in enumerate(blocks):
        lines = ",\n".join(json.dumps(record, allow_nan=False) for record in block)
        click.echo((",\n" if turn else '{"format": 1, "predictions": [\n') + lines, nl=False)
    click.echo("\n]}")


def _predict_files(
    predictor: "calwrap.Predictor", paths: Sequence[Path], csv_file: Path | None, probabilities: bool, as_json: bool
) -> None:
    from calwrap.formatting.spreadsheets import csv_text
    from calwrap.runtime.predictions import csv_columns, predict_files
    from calwrap.system.outputs import write_atomically

    records = predict_files(predictor, paths, probabilities)
    if csv_file:
        columns = csv_columns(predictor.manifest) + [f"p_{name}" for name in predictor.classes if probabilities]
        flat = ({**each, **{f"p_{name}": p for name, p in each.get("probabilities", {}).items()}} for each in records)
        write_atomically(csv_file, csv_text(columns, flat).encode("utf-8", "backslashreplace"))
    if as_json:
        print_json({"format": 1, "predictions": records})
    elif csv_file:
        click.echo(printable(f"Wrote {len(records):,} rows to {csv_file}"))
    else:
        print_table(["path", "class", "confidence", ""], [_row(each, each["path"]) for each in records], (0, 1, 3))
    if failed := [record["error"] for record in records if "error" in record]:
        raise CalwrapError(f"{len(failed):,} of {len(records):,} files got no answer. The first: {failed[0]}")


def _row(record: Prediction, name: str) -> list[str]:
    if "error" in record:
        return [name, "", "", "error: " + record["error"].removeprefix(name).strip()]
    own = listing(record["labels"]) or "(none)" if "labels" in record else record["class"]
    remarks = {
        f"decision: {record.get('decision')}": record.get("decision", own) != own,
        f"abstain: {str(record['reason']).replace('_', ' ')}": record["abstain"],
        f"column: {record.get('column')}": record.get("column"),
        f"unsure of: {listing(record.get('unsure', ()))}": record.get("unsure"),
        f"one of: {listing(record.get('prediction_set', ()))}": len(record.get("prediction_set", ())) > 1,
        "cut short": record.get("truncated"),
        listing(f"{each} {number(p)}" for each, p in record.get("probabilities", {}).items()): "probabilities"
        in record,
    }
    return [name, own, number(record["confidence"]), "  ".join(text for text, applies in remarks.items() if applies)]

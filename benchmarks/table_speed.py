"""python -m benchmarks.table_speed FOLDER: `Predictor.predict` on Adult, against each pipeline's own `predict_proba`.

The pipelines and their files are kept in FOLDER, and a later run only times them. Each peer is tried in every way that
is listed here, and is timed in its quickest. Both sides may use every core, or as many as OMP_NUM_THREADS says.
"""

import copy
import functools
import os
import pickle
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import calwrap
from benchmarks.quick import pick, scale_rows, start_run_in_folder
from benchmarks.table_models import adult_splits
from benchmarks.timing import Row, seconds, time_ratios
from calwrap.system.processor import count_usable_cores, describe_processor

Work = Callable[[], object]

THREADS = int(os.environ.get("OMP_NUM_THREADS") or count_usable_cores())
ROUNDS = pick(7, quick=1)
SINGLE_ROWS = pick(40, quick=2)  # that are answered one at a time in a round
FRAME_ROWS = scale_rows(100_000)
# Each classifier, and whether it predicts sooner from a sparse matrix.
CLASSIFIERS = {
    "linear": (LogisticRegression(max_iter=500), True),
    "forest": (RandomForestClassifier(pick(100, quick=5), min_samples_leaf=3, random_state=0), False),
    "LightGBM": (LGBMClassifier(verbose=-1, random_state=0), True),
}


def build_pipeline(name: str, splits: dict[str, pd.DataFrame], folder: Path) -> tuple[Pipeline, calwrap.Predictor]:
    """Return a fitted pipeline and its file's predictor. They are made only if the folder lacks them."""
    stored = folder / f"{name}.pickle"
    file = folder / f"{name}.pipeline.onnx"
    if not stored.exists():
        inputs = splits["train"].drop(columns="label")
        classifier, is_sparse = CLASSIFIERS[name]
        encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=is_sparse)
        words = list(inputs.select_dtypes(exclude="number"))
        numbers = list(inputs.select_dtypes("number"))
        scaler = StandardScaler() if name == "linear" else "passthrough"
        pipeline = make_pipeline(make_column_transformer((encoder, words), (scaler, numbers)), classifier)
        stored.write_bytes(pickle.dumps(pipeline.fit(inputs, splits["train"]["label"])))
    pipeline = pickle.loads(stored.read_bytes())
    if not file.exists():
        calwrap.wrap(pipeline, data=splits["val"], out=file)
    return pipeline, calwrap.Predictor(file)


def vary_threads(pipeline: Pipeline) -> Iterator[Pipeline]:
    """Yield the pipeline with one thread and with all of them, where its classifier has that choice."""
    if isinstance(pipeline[-1], LogisticRegression):
        yield pipeline
        return
    for threads in sorted({1, THREADS}):
        varied = copy.deepcopy(pipeline)
        varied[-1].set_params(n_jobs=threads)
        yield varied


def choose_quickest(ways: list[Work]) -> Work:
    """Return the way of doing some work that took the least time in two tries."""
    return min(ways, key=lambda work: min(seconds(work), seconds(work)))


def time_single_rows(pipeline: Pipeline, predictor: calwrap.Predictor, rows: pd.DataFrame) -> list[float]:
    """Return how many times as fast the file answers dicts, one at a time, in each round."""
    records = rows.dropna()[:SINGLE_ROWS].to_dict("records")  # a lone NaN makes a column that the encoder rejects

    def frame_from_record(record: dict[Any, Any]) -> pd.DataFrame:
        return pd.DataFrame([record])

    def frame_from_objects(record: dict[Any, Any]) -> pd.DataFrame:
        return pd.DataFrame(np.array([list(record.values())], object), columns=rows.columns, dtype=object, copy=False)

    def answer_as_peer(peer: Pipeline, make_frame: Callable[[dict[Any, Any]], pd.DataFrame]) -> object:
        return [peer.predict_proba(make_frame(record)) for record in records]

    def answer() -> object:
        return [predictor.predict(record) for record in records]

    makers = frame_from_record, frame_from_objects
    ways: list[Work] = [
        functools.partial(answer_as_peer, peer, maker) for peer in vary_threads(pipeline) for maker in makers
    ]
    answer()
    return time_ratios(choose_quickest(ways), answer, ROUNDS)


def time_frame(pipeline: Pipeline, predictor: calwrap.Predictor, frame: pd.DataFrame) -> list[float]:
    """Return how many times as fast the file answers a whole DataFrame, in each round."""
    ways: list[Work] = [functools.partial(peer.predict_proba, frame) for peer in vary_threads(pipeline)]
    answer = functools.partial(predictor.predict, frame)
    answer()
    return time_ratios(choose_quickest(ways), answer, ROUNDS)


def main(folder: Path) -> None:
    """Print two ratios for each pipeline, with the accuracy of both sides on rows that neither has seen."""
    splits = adult_splits(folder)
    test = splits["test"].drop(columns="label")
    labels = splits["test"]["label"].to_numpy()
    # Adult is repeated whole, so that no batch holds a row twice. Copies would flatter trees that sort their rows.
    every_row = pd.concat(splits.values()).drop(columns="label")
    frame = every_row.iloc[np.arange(FRAME_ROWS) % len(every_row)].reset_index(drop=True)
    print(f"{describe_processor()}, with {THREADS} threads\n")
    print("| Work | Against | Speed | Accuracy of the pipeline, and of the file |")
    print("|---|---|--:|--:|")
    for name in CLASSIFIERS:
        pipeline, predictor = build_pipeline(name, splits, folder)
        own_accuracy = np.mean(pipeline.predict(test) == labels)
        accuracy = np.mean(np.array(predictor.classes)[predictor.predict(test)["label"]] == labels)
        ratios = {
            "One row as a dict": time_single_rows(pipeline, predictor, test),
            f"{FRAME_ROWS:,} rows as a DataFrame": time_frame(pipeline, predictor, frame),
        }
        for work, measured in ratios.items():
            row = Row(f"{work}, {name}", "its `predict_proba`", measured, speed_up=True)
            print(f"{row} {own_accuracy:.3f}, {accuracy:.3f} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(start_run_in_folder()[0])

"""Follow each column and signal that drifted through the windows of a `monitor` result."""

from dataclasses import dataclass, field

from calwrap.schema.errors import join_names
from calwrap.schema.monitor_results import Window


@dataclass
class Move:
    """One column or signal, with the windows in which it differs from the calibration rows."""

    column: str | None  # None for a signal, such as confidence
    windows: list[Window] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)  # how it differs in each of those windows
    size: float = 0  # of a column: the largest share of a window's rows that moved


def trace_moves(windows: list[Window]) -> list[Move]:
    """Return all that moved in the drifted windows, the earliest first.

    Within a window the columns come before the signals, since they are the cause.
    """
    moves: dict[tuple[str, str], Move] = {}
    for window in windows:
        if not window["drift"]:
            continue
        for column in window["columns"]:
            move = moves.setdefault(("column", column["column"]), Move(column["column"]))
            move.windows.append(window)
            move.texts.append(f'in "{column["column"]}", {column["text"]}')
            move.size = max(move.size, column["size"])
        for signal in window["moved"]:
            if signal["signal"] == "columns":
                continue
            text = signal["text"]
            if signal["signal"] == "novelty" and window["novel_columns"] and not window["columns"]:
                text += f". The novel columns are {join_names(window['novel_columns'], 3)}"
            move = moves.setdefault(("signal", signal["signal"]), Move(None))
            move.windows.append(window)
            move.texts.append(text)
    return list(moves.values())

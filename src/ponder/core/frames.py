"""NumPy's and pandas' values as stored data, and back. Neither package is imported."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any


def preserve_array(value: Any, write: Callable[[Any], Any]) -> Any:
    """Store an array, a Series or a DataFrame with all its rows and labels.

    `write` stores the plain Python values that it is taken apart into.
    """
    kind = type(value)
    if kind.__name__ == "NAType":
        return None
    if hasattr(kind, "iloc"):
        return _frame(value, write) if value.ndim == 2 else _series(value, write)
    if str(value.dtype) in ("datetime64[ns]", "timedelta64[ns]"):  # `tolist` would give integers
        value = value.astype(str(value.dtype).replace("ns", "us"))
    convert = getattr(value, "tolist", None) or getattr(value, "to_list", None)
    items = convert() if convert else value
    return write(str(value) if type(items) is kind else items)


def _frame(frame: Any, write: Callable[[Any], Any]) -> dict[str, Any]:
    shown = {"columns": frame.columns.tolist()}
    if _labelled(frame.index):
        if any(name is not None for name in frame.index.names):
            shown["index_names"] = list(frame.index.names)
        shown["index"] = frame.index.tolist()
    # Column by column, since a row of an array has one type and would make floats of integers.
    columns = [column.tolist() for _, column in frame.items()]
    shown["rows"] = [[column[row] for column in columns] for row in range(len(frame))]
    details = {"dtypes": list(map(str, frame.dtypes)), "names": write(list(frame.columns.names))}
    return {"$": "frame", "v": write(shown), **details}


def _series(series: Any, write: Callable[[Any], Any]) -> dict[str, Any]:
    shown = series.tolist()
    if labelled := _labelled(series.index):
        pairs = list(zip(series.index.tolist(), shown, strict=True))
        shown = dict(pairs) if len(dict(pairs)) == len(pairs) else pairs
    details = {"name": write(series.name), "dtype": str(series.dtype), "labelled": labelled}
    return {"$": "frame", "v": write(shown), "names": write(list(series.index.names)), **details}


def _labelled(index: Any) -> bool:
    """Whether an index says more than the positions do."""
    counted = index.dtype.kind == "i" and index.tolist() == list(range(len(index)))
    return index.name is not None or not counted


def restore_frame(kind: Any, data: dict[str, Any], read: Callable[[Any], Any]) -> Any:
    """Rebuild a Series or a DataFrame, of the class `kind`, from what `preserve_array` wrote."""
    shown, names = read(data["v"]), read(data["names"])
    if "dtype" in data:
        pairs = (
            list(shown.items() if isinstance(shown, dict) else shown) if data["labelled"] else ()
        )
        series = _typed(kind([item for _, item in pairs] or shown, dtype=object), data["dtype"])
        if pairs:
            series.index = _index(series, [label for label, _ in pairs], names)
        series.name = read(data["name"])
        return series
    frame = kind(shown["rows"], columns=range(len(shown["columns"])), dtype=object)
    for position, dtype in enumerate(data["dtypes"]):
        frame[position] = _typed(frame[position], dtype)
    frame.columns = _index(frame, shown["columns"], names)
    if "index" in shown:
        frame.index = _index(frame, shown["index"], shown.get("index_names"))
    return frame


def _typed(series: Any, dtype: str) -> Any:
    with suppress(TypeError, ValueError):  # not every type can be made from its name
        return series.astype(dtype)
    return series


def _index(like: Any, labels: list[Any], names: list[Any] | None) -> Any:
    labels = [tuple(label) if isinstance(label, list) else label for label in labels]
    index = type(like)(index=labels).index
    if labels and all(isinstance(label, tuple) for label in labels):
        index = type(like)(index=list(map(list, zip(*labels, strict=True)))).index
    return index.set_names(names) if names and len(names) == index.nlevels else index

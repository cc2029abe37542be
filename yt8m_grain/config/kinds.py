"""The kinds of value that a setting can have, each read from Python or from text."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from yt8m_grain.config.vocabulary import Vocabulary
from yt8m_grain.store.dataset import Dataset

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclasses.dataclass(frozen=True)
class Kind:
    """What a field accepts. `clean` raises ValueError or TypeError on anything else."""

    expected: str
    clean: Callable[[Any], Any]
    hashable: bool = True


def whole(least: int, most: int = 2**31 - 1) -> Kind:
    def clean(value: Any) -> int:
        if isinstance(value, str):
            value = int(value) if value.strip().lstrip("+-").isdigit() else float(value)
        if isinstance(value, bool) or value != int(value) or not least <= value <= most:
            raise ValueError
        return int(value)

    return Kind(f"a whole number from {least} to {most}", clean)


def choice(*choices: str) -> Kind:
    def clean(value: Any) -> str:
        name = value.strip().lower() if isinstance(value, str) else np.dtype(value).name
        return choices[choices.index(name)]

    return Kind(f"one of {', '.join(choices)}", clean)


def many(kind: Kind) -> Kind:
    def clean(value: Any) -> tuple[Any, ...]:
        if isinstance(value, str):
            value = [part.strip() for part in value.split(",") if part.strip()]
        if isinstance(value, Mapping):
            raise TypeError
        single = isinstance(value, numbers.Number | bytes)
        return tuple(map(kind.clean, [value] if single else value))

    return Kind(f"a list, each item {kind.expected}", clean)


def _flag(value: Any) -> bool:
    return bool(
        [False, True].index(_TRUTH[value.strip().lower()] if isinstance(value, str) else value)
    )


def _finite(value: Any) -> float:
    if isinstance(value, bool) or not math.isfinite(float(value)):
        raise ValueError
    return float(value)


def _name(value: Any) -> str:
    if not (text := os.fspath(value)) or not isinstance(text, str):
        raise ValueError
    return text


def _inputs(value: Any) -> str | tuple[str, ...] | Dataset:
    if isinstance(value, str | os.PathLike | Dataset):
        return value if isinstance(value, Dataset) else _name(value)
    parts = (item.storage.folders if isinstance(item, Dataset) else [item] for item in value)
    return tuple(_name(path) for part in parts for path in part)


def _ids(value: Any) -> str | tuple[str | bytes, ...]:
    if isinstance(value, str | os.PathLike) and _name(value).lower().endswith((".txt", ".npy")):
        return _name(value)
    items = value.ravel().tolist() if isinstance(value, np.ndarray) else value
    return many(Kind("", _id)).clean(items)


def _id(value: Any) -> str | bytes:
    return (
        value
        if isinstance(value, bytes)
        else _name(str(value) if isinstance(value, int) else value)
    )


def _class(value: Any) -> int | str:
    return value if isinstance(value, str) else whole(0).clean(value)


def _joins(value: Any) -> dict[str, tuple[str, str]]:
    pairs = {_name(key): many(NAME).clean(pair) for key, pair in value.items()}
    return {key: (ids, values) for key, (ids, values) in pairs.items()}


FLAG = Kind("true or false", _flag)
NUMBER = Kind("a finite number", _finite)
NAME = Kind("a name or a path", _name)
COUNT = whole(1)
SEED = whole(-(2**63), 2**64 - 1)
IDS = Kind("a list of ids, or a .txt or .npy file of them", _ids)
VOCABULARY = Kind("a path or a Vocabulary", lambda v: v if isinstance(v, Vocabulary) else _name(v))
INPUTS = Kind("a path, a Dataset, or a list of them", _inputs)
CLASSES = many(Kind("an index or a name", _class))
JOINS = Kind("{key: [ids file, .npy file]}", _joins, hashable=False)
DTYPES = many(
    choice("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "bytes")
)

"""The options that every kind of conversion takes, checked and in one form."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from yt8m_grain.config import kinds
from yt8m_grain.conversion.arrays.packing import Quantization, Shape
from yt8m_grain.conversion.tfrecords.label_tables import LabelTable
from yt8m_grain.conversion.tfrecords.parser import Parser
from yt8m_grain.errors import DataError, without_secrets
from yt8m_grain.stores import files
from yt8m_grain.tables.layout import Layout

FOR_RECORDS = ("features", "exclude", "id_field", "label_field")
FOR_ARRAYS = ("shapes", "quantize")


@dataclasses.dataclass(frozen=True)
class ConversionOptions:
    """A conversion's options, each of which `convert` documents."""

    features: str | Sequence[str] | None = None
    exclude: str | Sequence[str] = ()
    id_field: str | None = None
    label_field: str | None = None
    labels: files.PathLike | None = None
    vocabulary: Any = None
    id_column: str | None = None
    label_column: str | Sequence[str] | None = None
    columns: str | Sequence[str] | None = None
    where: str | Sequence[str] = ()
    shapes: Mapping[str, Shape] | None = None
    quantize: Mapping[str, Quantization] | None = None
    skip_bad: bool = False
    skip_bad_videos: bool = False
    overwrite: bool = False
    shard_bytes: int | None = None
    accept: str | Sequence[str] = ()
    workers: int | None = None
    progress: bool = False
    summary: bool | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise DataError(
                f"workers is {self.workers}. Give 1 or more, or leave it out to use every core."
            )
        if self.shard_bytes is not None and self.shard_bytes < 1:
            raise DataError(
                f"shard_bytes is {self.shard_bytes}. Give a positive size, or leave it out."
            )

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "ConversionOptions":
        """The options among a function's arguments."""
        names = [field.name for field in dataclasses.fields(cls)]
        return cls(**{name: arguments[name] for name in names if name in arguments})

    @property
    def accepted(self) -> Sequence[str]:
        return kinds.ACCEPT.checked("accept", _names(self.accept))

    @property
    def may_skip(self) -> bool:
        return self.skip_bad or self.skip_bad_videos

    def choices(self) -> dict[str, str]:
        """The options that are set and that decide what a shard holds, as text."""
        chosen = {name: getattr(self, name) for name in (*FOR_RECORDS, *FOR_ARRAYS, "labels")}
        chosen |= self.layout._asdict() | {"exclude": _names(self.exclude)}
        chosen["features"] = self.features and _names(self.features)
        return {name: without_secrets(str(value)) for name, value in chosen.items() if value}

    @property
    def layout(self) -> Layout:
        return Layout.of(self.id_column, self.label_column, self.columns, self.where)

    def refuse(self, names: Sequence[str], reason: str) -> None:
        """Refuses these options if they are set, since they would be ignored."""
        for name in names:
            if getattr(self, name):
                flag = name.replace("_", "-").replace("shapes", "shape")
                raise DataError(f"--{flag} {reason}. Leave {name} out.")

    def label_table(self) -> LabelTable | None:
        if not self.labels:
            self.refuse(Layout._fields, "describes a table of labels, and --labels gives none")
            return None
        return LabelTable.of(self.labels, self.vocabulary, self.layout, self.accepted)

    def parser(self) -> Parser:
        """The parser of TFRecords, before the form of their labels is known."""
        self.refuse(["quantize"], "is for arrays, which the sources are not")
        features = None if self.features is None else _names(self.features)
        widths = {name: _frame_width(name, shape) for name, shape in (self.shapes or {}).items()}
        fields = features, _names(self.exclude), self.id_field, self.label_field
        return Parser(*fields, self.label_table(), frame_widths=widths)


def _names(names: str | Sequence[str]) -> list[str]:
    listed = (names if isinstance(names, str) else ",".join(names)).split(",")
    return sorted({name.strip() for name in listed} - {""})


def _frame_width(name: str, shape: Any) -> int:
    if len(shape) != 2 or shape[0] not in (None, -1) or not (shape[1] or 0) > 0:
        raise DataError(
            f"The shape of {name!r} is {shape}. For TFRecords, give -1 and the width of a frame."
        )
    return int(shape[1])

"""Checks a stream of the user's own examples, and yields those that fit together."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from yt8m_grain.conversion import contents
from yt8m_grain.conversion.arrays import Packer
from yt8m_grain.conversion.options import Options
from yt8m_grain.conversion.summary import Account
from yt8m_grain.errors import DataError, warn, warn_unless
from yt8m_grain.format import record
from yt8m_grain.format.schema import Example, Schema, commonest
from yt8m_grain.tables import label_rows
from yt8m_grain.tables.vocabulary import Vocabulary

_SURVEYED_BYTES = 2**28


class Unreadable(NamedTuple):
    """Stands in for an example whose files cannot be read."""

    id: str
    problem: str


class Given(NamedTuple):
    """The user's examples, and what is known of them before they are read."""

    examples: Any  # Dicts, in a `Dataset` or any iterable.
    account: Account = Account()
    vocabulary: Vocabulary | None = None
    streams: Collection[str] = ()  # Names that have a value per frame, even if they are 1-D.
    # If set, labels are already class indices, and were read from rows of this form.
    rows: label_rows.LabelRows | None = None


class _Packed(NamedTuple):
    number: int
    id: Any
    example: Example | DataError


class Intake:
    """Decides from the first examples what is usual, and then hands them over one at a time.

    Attributes:
        schema: That of the examples handed over so far.
        skipped: The examples that were left out.
        rows: The form in which the labels were given.
        packed: What each field of bytes seems to hold.
    """

    def __init__(self, given: Given, options: Options) -> None:
        self._accept = options.accepted
        self._may_skip = options.skip_bad or options.skip_bad_videos
        self._packer = Packer(options.shapes or {}, options.quantize or {}, given.streams)
        self._are_indices = given.rows is not None
        self.schema: Schema | None = None
        self.skipped: list[dict[str, str]] = []
        first, self._remaining = _survey(self._pack(given.examples))
        self._usual = commonest(example.schema for example in first)
        labels = [example.labels for example in first]
        self.rows = given.rows or label_rows.decide(labels, self._accept)
        values = (example.values for example in first[: contents.SAMPLED])
        self.packed = contents.packings(values, self._usual) if self._usual else {}
        contents.warn_of_tensors(self.packed, self._accept)
        contents.warn_of_frame_labels(first, self._accept)
        self._doubts = label_rows.Doubts(self.rows)
        self._non_finite = contents.NonFinite()

    def _pack(self, examples: Iterable[Any]) -> Iterator[_Packed]:
        try:
            for number, given in enumerate(examples):
                id = given.get("id") if isinstance(given, Mapping) else getattr(given, "id", None)
                try:
                    if isinstance(given, Unreadable):
                        raise DataError(given.problem)
                    yield _Packed(number, id, self._packer.pack(given))
                except DataError as error:
                    self._check_may_skip(number, id, error)
                    yield _Packed(number, id, error)
        except OSError as error:  # Not to be taken for a failure to write.
            message = f"Reading the examples stopped: {error}. Mend that, and rerun."
            raise DataError(message) from error

    def _check_may_skip(self, number: int, id: Any, error: DataError) -> None:
        if not self._may_skip:
            raise DataError(
                f"In {_name(number, id)}, {error}. Mend it, or leave it out with skip_bad "
                "(--skip-bad)."
            ) from None

    def feed(self, consume: Callable[[Example], None]) -> bool:
        """Hands the next good example to `consume`. Returns False if there is none."""
        for number, id, example in self._remaining:
            try:
                if isinstance(example, DataError):
                    raise example
                self._hand_over(example, consume)
                return True
            except DataError as error:
                self._check_may_skip(number, id, error)
                text = id.decode(errors="replace") if isinstance(id, bytes) else str(id)
                self.skipped.append({"name": _name(number, id), "id": text, "problem": str(error)})
        return False

    def _hand_over(self, example: Example, consume: Callable[[Example], None]) -> None:
        if self.schema is None and self._usual:
            self._usual.merge(example.schema)
        merged = self.schema.merge(example.schema) if self.schema else example.schema
        if self._are_indices:
            consume(example)
        else:
            consume(dataclasses.replace(example, labels=self.rows.indices(example.labels)))
            self._doubts.add(example.labels)
        self._non_finite.add(example)
        self.schema = merged

    def final_schema(self) -> Schema:
        if self.schema is None:
            why = f" The first: {self.skipped[0]['problem']}." if self.skipped else ""
            raise DataError(f"There is no good example to write.{why}")
        return self.schema

    def report(self, kept: int) -> None:
        """Warns of what the examples showed, once all have been handed over."""
        if self.skipped:
            message = f"Skipped {len(self.skipped)} examples and kept {kept}: see Dataset.skipped."
            warn_unless(self._accept, "skipped", message)
        if self._packer.clipped:
            warn(f"Clipped {self._packer.clipped} values to quantize's range.")
        self._doubts.report(self._accept)
        contents.warn_of_non_finite(self._non_finite.ids, self._non_finite.count, self._accept)


def _name(number: int, id: Any) -> str:
    return f"example {number} (id {id!r})"


def _survey(packed: Iterator[_Packed]) -> tuple[list[Example], Iterator[_Packed]]:
    """The first good examples, and then all of them again."""
    first, good, size = [], [], 0
    for number, id, example in packed:
        if isinstance(example, Example):
            # A generator may fill the same array for each example.
            example = dataclasses.replace(example, values=copy.deepcopy(example.values))
            good.append(example)
            size += sum(map(len, record.lay_out(example.values)[0]))
        first.append(_Packed(number, id, example))
        if len(good) >= label_rows.SURVEYED or (size >= _SURVEYED_BYTES and len(good) >= 3):
            break
    return good, itertools.chain(iter(first), packed)

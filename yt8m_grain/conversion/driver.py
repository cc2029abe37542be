"""The one way to convert: claim the folder, guard unfinished work, write, check and commit."""

import dataclasses
import json
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

from yt8m_grain.conversion import checks, summary
from yt8m_grain.conversion.options import ConversionOptions
from yt8m_grain.conversion.summary import Interpretation
from yt8m_grain.conversion.workers import Receipt
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError, tell
from yt8m_grain.format import index
from yt8m_grain.format.destination import OVERWRITE, Destination, claim
from yt8m_grain.format.manifest import FORMAT, Origin
from yt8m_grain.format.schema import Schema
from yt8m_grain.format.shard_writer import WrittenShard
from yt8m_grain.runtime import threads
from yt8m_grain.stores import files
from yt8m_grain.tables.vocabulary import Vocabulary, as_vocabulary

_CLAIM = "claim.json"
_MOST_NOTED_INPUTS = 2**13


class Written(NamedTuple):
    """The shards that a source has put in place, and all that their commit needs."""

    shards: Sequence[WrittenShard]
    columns: index.Columns
    schema: Schema
    origin: Origin


class Source:
    """The videos of one conversion. A subclass reads them, and the driver does all else.

    Attributes:
        kind: What sort of source it is.
        inputs: The names of what it reads. A rerun of the same job has most of them again.
        interpretation: How it reads them, for the summary.
        packed: What each field of bytes seems to hold, once it has been written.
    """

    kind = ""

    def __init__(self, inputs: Sequence[str], options: ConversionOptions) -> None:
        self.inputs, self.options = list(map(files.public, inputs)), options
        self.vocabulary: Vocabulary | None = as_vocabulary(options.vocabulary)
        self.interpretation = Interpretation()
        self.packed: dict[str, str] = {}

    def write(self, place: Destination) -> Written:
        raise NotImplementedError

    def difference(self, finished: Dataset) -> str | None:
        """How a finished dataset differs from what this would write, if it does."""
        ours = counted(self)
        if (ours.fingerprint, ours.schema) != (finished.fingerprint, finished.schema):
            return "already holds a dataset, of other sources or options"
        return None


@dataclasses.dataclass
class _Claim:
    """Whose the unfinished work in a folder is."""

    kind: str
    inputs: list[str]
    options: dict[str, str] | None  # None after a refusal, whose remedy may be another option.

    def save(self, place: Destination) -> None:
        files.write(f"{place.work}/{_CLAIM}", json.dumps(dataclasses.asdict(self)).encode())

    def difference(self, source: Source) -> str | None:
        shared = len(set(self.inputs).intersection(source.inputs))
        # The remedy for a refusal may be to leave out any number of bad files.
        fewest_shared = 1 if self.options is None else len(self.inputs) / 2
        if self.kind != source.kind or shared < fewest_shared:
            if self.kind == "download":
                return f"unfinished, and of {self.inputs[0]}"
            return f"an unfinished conversion of other sources, such as {self.inputs[0]}"
        if self.options not in (None, source.options.choices()):
            return f"an unfinished conversion with other options, {self.options}"
        return None


def convert(source: Source, destination: files.PathLike) -> Dataset:
    """Makes the dataset, or checks that the destination already is that."""
    options = source.options
    with claim(destination, options.overwrite) as place:
        other_work = None if options.overwrite else _other_work(place, source)
        if place.is_finished:
            finished = Dataset([place.folder], cache_bytes=0)
            difference = source.difference(finished)
            if not difference and source.vocabulary not in (None, finished.vocabulary):
                difference = "was made without this vocabulary"
            if difference:
                raise DataError(f"{place.folder} {difference}. {OVERWRITE}.")
            if not other_work:
                place.tidy(finished.manifests[0])
        elif other_work:
            raise DataError(f"{place.folder} is {other_work}. {OVERWRITE}.")
        else:
            _write(source, place)
    dataset = Dataset([place.folder])
    checks.warn_of(dataset, options.accepted)
    dataset.summary = summary.of_conversion(dataset, source.interpretation)
    if options.progress if options.summary is None else options.summary:
        tell(f"{dataset.path}: {len(dataset)} videos\n{dataset.summary}")
    return dataset


def counted(source: Source) -> Dataset:
    """What converting would give, but without its records. It takes a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="yt8m-grain-") as folder:
        _write(source, Destination(folder, overwrite=False, only_counts=True))
        dataset = Dataset([folder])
        dataset.path = "DESTINATION"
        _ = dataset.vocabulary  # It is read while its file is still there.
    return dataset


def _write(source: Source, place: Destination) -> None:
    place.begin()
    inputs = list(source.inputs[:: len(source.inputs) // _MOST_NOTED_INPUTS + 1])
    _Claim(source.kind, inputs, source.options.choices()).save(place)
    try:
        written = source.write(place)
    except DataError:
        _Claim(source.kind, inputs, None).save(place)
        raise
    place.commit(*written, source.vocabulary)


def _other_work(place: Destination, source: Source) -> str | None:
    """Says whose the folder's finished shards are, if another job left them. They took hours."""
    if not files.listing(place.work) or not place.has_unfinished_shards():
        return None
    try:
        earlier = _Claim(**json.loads(files.read(f"{place.work}/{_CLAIM}")))
    except (FileNotFoundError, ValueError):
        return _other_work_of_earlier_release(place, source)
    return earlier.difference(source)


def _other_work_of_earlier_release(place: Destination, source: Source) -> str | None:
    """Release 0.3 wrote no claim, but a download's request and the receipts name the inputs."""
    paths = [f"{place.work}/{name}" for name in files.listing(place.work)]
    request = f"{place.work}/request.txt"
    if request in paths:
        return _Claim("download", [files.read(request).decode()], None).difference(source)
    receipts = threads.overlap(Receipt.load, [p for p in paths if p.endswith(".receipt")], 16)
    if not receipts:
        return None  # Such shards are of arrays, which always start over.
    inputs = [path for receipt in receipts for path in receipt.reports]
    if inputs:
        return _Claim("tfrecord", inputs, None).difference(source)
    return None if source.kind == FORMAT else "an unfinished copy of a dataset"

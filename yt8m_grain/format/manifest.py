"""`manifest.json`: what a dataset holds, and the size and hash of each of its files."""

import dataclasses
import json
import re
from typing import Any, NamedTuple

import xxhash

from yt8m_grain.errors import DataError
from yt8m_grain.format.schema import Schema
from yt8m_grain.stores import files

NAME = "manifest.json"
WORK = "_yt8m-grain-work"
FORMAT = "yt8m-grain"
VERSION = 2
# Segment records do not end in .array_record, so that a glob for that finds videos alone.
OUR_FILES = re.compile(
    r"videos-\d{5,}-[0-9a-f]{12}\.array_record"
    r"|segments-\d{5,}-[0-9a-f]{12}\.cache"
    r"|index-[0-9a-f]{12}\.bin"
    r"|vocabulary-[0-9a-f]{12}\.json"
)
REPAIR = "Copy it again from a good copy, or convert again with overwrite."
_MAX_BYTES = 2**28


def shard_name(table: str, number: int, tag: str) -> str:
    return f"{table}s-{number:05d}-{tag}.{'array_record' if table == 'video' else 'cache'}"


@dataclasses.dataclass(frozen=True)
class StoredFile:
    name: str
    size: int
    hash: str
    records: int

    def size_problem(self, entries: files.Listing) -> str | None:
        """What the listing of its folder shows to be wrong with the file, if anything."""
        if self.name not in entries:
            return "is missing"
        size = entries[self.name]["size"]
        return None if size == self.size else f"has {size} bytes, where {self.size} were written"


class Shard(NamedTuple):
    folder: str
    file: StoredFile
    cache_folder: str = ""  # Where its pieces are kept, if they are.

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.file.name}"

    @property
    def is_fetched(self) -> bool:
        """Whether its bytes are requested by range, and not read in place by the kernel."""
        return bool(self.cache_folder) or files.is_remote(self.folder)


@dataclasses.dataclass(frozen=True)
class Manifest:
    schema: Schema
    index: StoredFile
    shards: dict[str, list[StoredFile]]  # By table: "video" and "segment".
    # How it was made: the options, each source, and what was skipped.
    origin: dict[str, Any]
    version: int = VERSION
    vocabulary: StoredFile | None = None

    def stored_files(self) -> list[StoredFile]:
        vocabulary = [self.vocabulary] if self.vocabulary else []
        return [self.index, *vocabulary, *self.shards["video"], *self.shards["segment"]]

    def to_bytes(self) -> bytes:
        body = {
            "format": FORMAT,
            "version": self.version,
            "num_videos": sum(shard.records for shard in self.shards["video"]),
            "num_segments": sum(shard.records for shard in self.shards["segment"]),
            "schema": self.schema.to_json(),
            "index": dataclasses.asdict(self.index),
            "shards": {
                table: [dataclasses.asdict(shard) for shard in shards]
                for table, shards in self.shards.items()
            },
            "origin": self.origin,
        }
        if self.vocabulary:
            body["vocabulary"] = dataclasses.asdict(self.vocabulary)
        return json.dumps({**body, "checksum": _checksum(body)}, indent=1).encode() + b"\n"


def _checksum(body: dict[str, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(body, sort_keys=True).encode())


def is_ours(folder: str, entries: files.Listing) -> bool:
    """Whether the folder's manifest.json is one that we wrote, even if it is now damaged."""
    if NAME not in entries:
        return False
    path = f"{folder}/{NAME}"
    start = files.filesystem(path).cat_file(path, 0, 256) if entries[NAME]["size"] else b""
    return FORMAT.encode() in start or any(map(OUR_FILES.fullmatch, entries))


def read(folder: str, entries: files.Listing) -> Manifest:
    """The manifest of the folder whose listing is `entries`."""
    path = f"{folder}/{NAME}"
    if not is_ours(folder, entries) or entries[NAME]["size"] > _MAX_BYTES:
        raise not_a_dataset(folder, entries)
    return parse(files.read(path), path)


def parse(data: bytes, path: str) -> Manifest:
    damaged = DataError(f"{path} is damaged. {REPAIR}")
    try:
        body = json.loads(data)
        version, checksum = int(body["version"]), body.pop("checksum", None)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise damaged from None
    if version > VERSION:
        raise DataError(
            f"{path} has format version {version}, and this yt8m-grain reads up to version "
            f"{VERSION}. Upgrade yt8m-grain."
        )
    if checksum != _checksum(body):
        raise damaged
    shards = {
        table: [StoredFile(**shard) for shard in shards] for table, shards in body["shards"].items()
    }
    schema = Schema.from_json(body["schema"])
    index = StoredFile(**body["index"])
    vocabulary = StoredFile(**body["vocabulary"]) if "vocabulary" in body else None
    manifest = Manifest(schema, index, shards, body["origin"], version, vocabulary)
    if not all(OUR_FILES.fullmatch(file.name) for file in manifest.stored_files()):
        raise damaged
    return manifest


def not_a_dataset(folder: str, entries: files.Listing) -> DataError:
    return DataError(_why_not_a_dataset(folder, entries))


def _why_not_a_dataset(folder: str, entries: files.Listing) -> str:
    if WORK in entries:
        return f"{folder} is an unfinished conversion. Run the same command again to finish it."
    if any(map(OUR_FILES.fullmatch, entries)):
        return f"{folder}/{NAME} is missing, so the dataset is not whole. {REPAIR}"
    found = entries or re.search(r"[*?\[]", folder) or files.filesystem(folder).exists(folder)
    return (
        f"{folder} {'is not a converted dataset' if found else 'does not exist'}. Give the folder "
        f"that holds {NAME}. TFRecords must be converted first, with "
        "`yt8m-grain convert SOURCES DESTINATION` or yt.convert."
    )

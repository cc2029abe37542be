"""The proof that a shard is finished, with which a rerun keeps it."""

import dataclasses
import json
from typing import Any

import xxhash

from yt8m_grain.conversion.judging import Rules, Tally
from yt8m_grain.errors import DataError
from yt8m_grain.format.manifest import StoredFile
from yt8m_grain.format.record import decode_record, lay_out
from yt8m_grain.format.shard_writer import WrittenShard
from yt8m_grain.stores import files

# Receipts of another version have other names, so their shards are written again.
_VERSION = 4


@dataclasses.dataclass(frozen=True)
class Receipt:
    """What became of one shard. It is written last, so it proves that the shard was whole."""

    rules: Rules
    tallies: list[Tally]  # One for each source.
    notes: list[Any]  # What else the source knows of each.
    shard: WrittenShard | None  # None if it was not finished. One with no video has no file.

    def serves(self, rules: Rules, present: files.Listing) -> bool:
        """Whether its files are among these, and writing it by these rules would give the same."""
        stored = self.shard.shards.values() if self.shard else ()
        if any(file.size_problem(present) for file in stored):
            return False
        is_whole = self.shard and all(tally.holds_under(rules) for tally in self.tallies)
        return rules == self.rules or bool(is_whole)

    def save(self, path: str) -> None:
        stored = self.shard and {k: dataclasses.asdict(v) for k, v in self.shard.shards.items()}
        head = json.dumps([self.rules.to_json(), self.tallies, self.notes, stored]).encode()
        body = b"".join(lay_out({"receipt": head, **(self.shard.columns if self.shard else {})})[0])
        files.write(path, body + _seal(body))

    @classmethod
    def load(cls, path: str) -> "Receipt":
        try:
            columns = decode_record(files.checked(path, lambda: _unsealed(path)))
        except DataError:
            files.remove(path)
            raise
        rules, tallies, notes, stored = json.loads(columns.pop("receipt"))
        found = {table: StoredFile(**file) for table, file in (stored or {}).items()}
        shard = None if stored is None else WrittenShard(found, columns)
        return cls(Rules.from_json(rules), [Tally(*tally) for tally in tallies], notes, shard)


def receipt_name(*key: Any) -> str:
    """A name for all that decides a shard's content, given in a form that JSON can hold."""
    return f"{xxhash.xxh3_128_hexdigest(json.dumps([_VERSION, *key]).encode())}.receipt"


def _seal(body: bytes) -> bytes:
    return xxhash.xxh3_128_hexdigest(body).encode()


def _unsealed(path: str) -> bytes:
    data = files.read(path)
    end = -len(_seal(b""))
    if data[end:] != _seal(data[:end]):
        raise DataError(f"{path} was damaged, and is now removed. Run the same command again.")
    return data

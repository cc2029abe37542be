"""Groups and checks the sources of a conversion, and commits it. A runner writes the shards."""

import json
import os
from collections.abc import Callable, Sequence
from typing import Any

import xxhash

from yt8m_grain.config import kinds
from yt8m_grain.conversion import discovery as source_files
from yt8m_grain.conversion import review
from yt8m_grain.conversion.discovery import Source
from yt8m_grain.conversion.jobs import Job, Receipt
from yt8m_grain.conversion.label_tables import LabelTable
from yt8m_grain.conversion.parser import Parser
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError
from yt8m_grain.format.destination import OVERWRITE, Destination, claim
from yt8m_grain.format.manifest import Manifest
from yt8m_grain.format.schema import Schema
from yt8m_grain.runtime import threads
from yt8m_grain.stores import files

Runner = Callable[[list[Job]], None]
_USUAL_SHARDS = 256
_SMALLEST_SHARD_BYTES = 2**18


def run_conversion(
    runner: Runner,
    sources: Any,
    destination: files.PathLike,
    *,
    features: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] = (),
    id_field: str | None = None,
    label_field: str | None = None,
    labels: files.PathLike | None = None,
    vocabulary: files.PathLike | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    shard_bytes: int | None = None,
    accept: str | Sequence[str] = (),
) -> Dataset:
    """`yt.convert`, with `runner` to call `convert_shard` on each job that is not yet done."""
    if shard_bytes is not None and shard_bytes < 1:
        raise DataError(f"shard_bytes is {shard_bytes}. Give a positive size, or leave it out.")
    if vocabulary and not labels:
        raise DataError("vocabulary is for the names in a table of labels. Give labels too.")
    accept = kinds.ACCEPT.checked("accept", _names(accept))
    chosen = None if features is None else _names(features)
    table = LabelTable.open(labels, vocabulary, "label_indices" in accept) if labels else None
    parser = Parser(chosen, _names(exclude), id_field, label_field, table)
    found = source_files.find(sources)
    with claim(destination, overwrite) as place:
        if place.finished:
            _check_same_conversion(place, place.finished, found, parser)
            place.tidy(place.finished)
        else:
            if not overwrite:
                _check_same_work(place, found)
            _convert(runner, found, place, parser, shard_bytes, skip_bad, accept)
    dataset = Dataset([place.folder])
    review.warn_of(dataset, found, accept)
    return dataset


def _names(names: str | Sequence[str]) -> list[str]:
    listed = (names if isinstance(names, str) else ",".join(names)).split(",")
    return sorted({name.strip() for name in listed} - {""})


def group(sources: Sequence[Source], shard_bytes: int | None) -> list[list[Source]]:
    """Runs of sources of about `shard_bytes`.

    A run ends after a source with a probability in proportion to its size, drawn from its name.
    So mending or removing one file changes the shards next to it, and the rest are kept.
    """
    share = sum(source.size for source in sources) // _USUAL_SHARDS
    target = shard_bytes or max(_SMALLEST_SHARD_BYTES, 1 << share.bit_length())
    groups: list[list[Source]] = [[]]
    size = 0
    for source in sources:
        groups[-1].append(source)
        size += source.size
        draw = xxhash.xxh3_64_intdigest(os.fsencode(os.path.basename(source.path))) / 2**64
        if draw * target < source.size or size >= 2 * target:
            groups.append([])
            size = 0
    return [members for members in groups if members]


def _convert(
    runner: Runner,
    sources: list[Source],
    place: Destination,
    parser: Parser,
    shard_bytes: int | None,
    skip_bad: bool,
    accept: Sequence[str],
) -> None:
    place.begin()
    groups = group(sources, shard_bytes)
    receipts = _finish_shards(runner, place, groups, parser)
    reports = {path: report for receipt in receipts for path, report in receipt.reports.items()}
    schema, problems = review.common_schema(reports)
    if problems and not (skip_bad and schema):
        raise DataError(review.describe_problems(problems, len(sources)))
    if schema is None:
        raise DataError(f"The sources hold no records, {sources[0].path} included. Check them.")
    good = {source: reports[source.path] for source in sources if source.path not in problems}
    review.check(good, parser, schema, accept)
    if problems:
        groups = [[s for s in members if s.path not in problems] for members in groups]
        receipts = _finish_shards(runner, place, [g for g in groups if g], parser)
    changed = set(sources) ^ set(source_files.find([source.path for source in sources]))
    parts = [receipt.part for receipt in receipts if receipt.part]
    if changed or len(parts) < len(receipts):
        which = min(changed).path if changed else "A source"
        raise DataError(f"{which} changed during the conversion. Run the same command again.")
    origin = {
        "options": parser.options(),
        "sources": [_entry(source, report, schema) for source, report in good.items()],
        "skipped": [
            {"name": s.name, "size": s.size, "hash": files.digest(s.path), "problem": problem}
            for s in sources
            if (problem := problems.get(s.path))
        ],
    }
    place.commit(parts, schema, origin | ({"accepted": accept} if accept else {}))


def _entry(source: Source, report: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """A source in the manifest. Its keys and its layout are noted only where they are unusual."""
    entry = {
        "name": source.name,
        "size": source.size,
        **{k: report[k] for k in ("hash", "records")},
    }
    for key in ("id_field", "label_field") if report["schema"] else ():
        if report["schema"][key] != getattr(schema, key):
            entry[key] = report["schema"][key]
    return entry | ({"layout": report["layout"]} if report.get("layout") else {})


def _finish_shards(
    runner: Runner, place: Destination, groups: list[list[Source]], parser: Parser
) -> list[Receipt]:
    jobs = [Job(place.folder, number, members, parser) for number, members in enumerate(groups)]
    noted, present = files.listing(place.work), files.listing(place.folder)
    done = {}
    for job in jobs:
        if job.receipt_name in noted:
            receipt = Receipt.load(f"{place.work}/{job.receipt_name}")
            shards = receipt.part.shards.values() if receipt.part else ()
            if all(present.get(shard.name, {}).get("size") == shard.size for shard in shards):
                done[job.number] = receipt
    if pending := [job for job in jobs if job.number not in done]:
        runner(pending)
    return [done.get(j.number) or Receipt.load(f"{place.work}/{j.receipt_name}") for j in jobs]


def _check_same_work(place: Destination, sources: list[Source]) -> None:
    """Days of work on other sources must not be lost to a mistyped destination."""
    names = [name for name in files.listing(place.work) if name.endswith(".receipt")]
    wanted, other = {source.path for source in sources}, None
    for name in names:
        receipt = Receipt.load(f"{place.work}/{name}")
        if wanted & receipt.reports.keys():
            return
        other = min(receipt.reports) if receipt.part else other
    if other:
        raise DataError(
            f"{place.folder} is an unfinished conversion of other sources, such as {other}. "
            f"{OVERWRITE}."
        )


def _check_same_conversion(
    place: Destination, finished: Manifest, sources: list[Source], parser: Parser
) -> None:
    before = {s["name"]: s for s in finished.origin["sources"] + finished.origin["skipped"]}
    now = {(source.name, source.size) for source in sources}
    differing = sorted({name for name, _ in now ^ {(n, s.get("size")) for n, s in before.items()}})
    if not differing:
        digests = threads.overlap(files.digest, [source.path for source in sources], 8)
        differing = [s.name for s, d in zip(sources, digests) if d != before[s.name]["hash"]]
    if differing:
        raise DataError(
            f"{place.folder} was made from other sources: {differing[0]} is new, gone or changed. "
            f"{OVERWRITE}."
        )
    if finished.origin["options"] != parser.options():
        options = json.dumps(finished.origin["options"])
        raise DataError(f"{place.folder} was made with other options, {options}. {OVERWRITE}.")

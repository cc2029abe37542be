"""Groups and checks the sources of a conversion, and commits it. A runner writes the shards."""

import dataclasses
import json
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import xxhash

from yt8m_grain.conversion import sources as source_files
from yt8m_grain.conversion.examples import Parser
from yt8m_grain.conversion.shard import DROP_FIELD, Job, Receipt
from yt8m_grain.conversion.sources import Source
from yt8m_grain.errors import DataError, nearest
from yt8m_grain.io import files, threads
from yt8m_grain.store.dataset import Dataset
from yt8m_grain.store.destination import OVERWRITE, Destination, claim
from yt8m_grain.store.manifest import Manifest
from yt8m_grain.store.schema import Schema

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
    skip_bad: bool = False,
    overwrite: bool = False,
    shard_bytes: int | None = None,
) -> Dataset:
    """`yt.convert`, with `runner` to call `convert_shard` on each job that is not yet done."""
    if shard_bytes is not None and shard_bytes < 1:
        raise DataError(f"shard_bytes is {shard_bytes}. Give a positive size, or leave it out.")
    chosen = None if features is None else _names(features)
    parser = Parser(chosen, _names(exclude), id_field, label_field)
    found = source_files.find(sources)
    with claim(destination, overwrite) as place:
        if place.finished:
            _check_same_conversion(place, place.finished, found, parser)
            place.tidy(place.finished)
        else:
            _convert(runner, found, place, parser, shard_bytes, skip_bad, overwrite)
    dataset = Dataset([place.folder])
    for entry in dataset.skipped:
        warnings.warn(f"Left out {entry['name']}, {entry['problem']}", stacklevel=3)
    for source in found:
        if not source.size:
            warnings.warn(f"{source.path} has zero bytes. Was it downloaded?", stacklevel=3)
    for warning in source_files.missing_shards(found, dataset.schema):
        warnings.warn(warning, stacklevel=3)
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
    overwrite: bool,
) -> None:
    if not overwrite:
        _check_same_work(place, sources)
    place.begin()
    groups = group(sources, shard_bytes)
    receipts = _finish_shards(runner, place, groups, parser)
    reports = {path: report for receipt in receipts for path, report in receipt.reports.items()}
    schema, problems = common_schema(reports)
    if problems and not (skip_bad and schema):
        raise DataError(describe_problems(problems, len(sources)))
    if schema is None:
        raise DataError(f"The sources hold no records, {sources[0].path} included. Check them.")
    _check_options(parser, schema)
    if problems:
        groups = [[s for s in members if s.path not in problems] for members in groups]
        receipts = _finish_shards(runner, place, [g for g in groups if g], parser)
    changed = set(sources) ^ set(source_files.find([source.path for source in sources]))
    parts = [receipt.part for receipt in receipts if receipt.part]
    if changed or len(parts) < len(receipts):
        which = min(changed).path if changed else "A source"
        raise DataError(f"{which} changed during the conversion. Run the same command again.")
    origin = {
        "options": dataclasses.asdict(parser),
        "sources": [
            {"name": s.name, "size": s.size, **{k: reports[s.path][k] for k in ("hash", "records")}}
            for s in sources
            if s.path not in problems
        ],
        "skipped": [
            {"name": s.name, "size": s.size, "hash": files.digest(s.path), "problem": problem}
            for s in sources
            if (problem := problems.get(s.path))
        ],
    }
    place.commit(parts, schema, origin)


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


def common_schema(reports: dict[str, dict[str, Any]]) -> tuple[Schema | None, dict[str, str]]:
    """The schema that most sources share, and what is wrong with each source that is bad."""
    problems = {path: report["problem"] for path, report in reports.items() if "problem" in report}
    schemas = {p: Schema.from_json(r["schema"]) for p, r in reports.items() if r.get("schema")}
    kinds: list[tuple[Schema, list[str]]] = []
    for path, schema in schemas.items():
        for number, (known, paths) in enumerate(kinds):
            if _conflict(known, schema) is None:
                paths.append(path)
                kinds[number] = known.merge(schema), paths
                break
        else:
            kinds.append((schema, [path]))
    if not kinds:
        return None, problems
    winner, members = max(kinds, key=lambda kind: len(kind[1]))
    for path in schemas.keys() - members:
        conflict = _conflict(winner, schemas[path])
        problems[path] = f"record 0: this is of another dataset: {conflict}. {DROP_FIELD}"
    return winner, problems


def _conflict(known: Schema, other: Schema) -> str | None:
    try:
        known.merge(other)
    except DataError as error:
        return str(error)
    return None


def describe_problems(problems: dict[str, str], total: int) -> str:
    lines = [f"{path}, {problem}" for path, problem in sorted(problems.items())]
    return "\n".join([f"{len(problems)} of {total} files cannot be converted:", *lines])


def _check_options(parser: Parser, schema: Schema) -> None:
    for name in parser.features or ():
        if name not in schema.fields:
            raise DataError(
                f"The sources have no feature {name!r}.{nearest(name, schema.fields)} "
                "`yt8m-grain inspect` lists what they hold."
            )
    for option in ("id_field", "label_field"):
        if (name := getattr(parser, option)) and not getattr(schema, option):
            raise DataError(
                f"{option} is {name!r}, but no record has a usable field of that name."
                f"{nearest(name, schema.fields)} They hold {schema}."
            )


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
    if finished.origin["options"] != dataclasses.asdict(parser):
        options = json.dumps(finished.origin["options"])
        raise DataError(f"{place.folder} was made with other options, {options}. {OVERWRITE}.")

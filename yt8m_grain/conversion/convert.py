"""`convert`: TFRecords, files of arrays or an older dataset become a dataset."""

import functools
from collections.abc import Mapping, Sequence

from yt8m_grain.conversion import array_files, discovery
from yt8m_grain.conversion.arrays import Quantization, Shape
from yt8m_grain.conversion.beam import beam_runner
from yt8m_grain.conversion.local_runner import run_jobs
from yt8m_grain.conversion.options import Options
from yt8m_grain.conversion.run import run_conversion
from yt8m_grain.conversion.summary import announced
from yt8m_grain.conversion.upgrade import upgrade
from yt8m_grain.conversion.write import store
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError
from yt8m_grain.stores import files
from yt8m_grain.tables.layout import Layout

_NOT_FOR_A_DATASET = (
    *("features", "exclude", "id_field", "label_field", "labels", "shapes", "quantize"),
    *("shard_bytes", *Layout._fields),
)


def convert(
    sources: files.PathLike | Sequence[files.PathLike],
    destination: files.PathLike,
    *,
    features: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] = (),
    id_field: str | None = None,
    label_field: str | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    shard_bytes: int | None = None,
    workers: int | None = None,
    progress: bool = True,
    labels: files.PathLike | None = None,
    vocabulary: files.PathLike | None = None,
    accept: str | Sequence[str] = (),
    beam: Sequence[str] | None = None,
    id_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    where: str | Sequence[str] = (),
    shapes: Mapping[str, Shape] | None = None,
    quantize: Mapping[str, Quantization] | None = None,
    skip_bad_videos: bool = False,
    summary: bool | None = None,
) -> Dataset:
    """Converts TFRecords into a dataset, losslessly and all or nothing.

    After a crash or a bad file, the same call finishes the job and keeps the finished shards.
    On a finished destination it checks that the sources are the same and changes nothing.

    Args:
        sources: A file, a folder, a glob, a comma-separated string or a list of these, local or
            remote. Records keep their order: files sorted by path, then file order. A converted
            dataset is rewritten in the current format, with the same rows and states. If the files
            are `.npy` or `.npz`, each is one video, and its name is the id.
        destination: A new or empty folder, local or in a bucket.
        features: Keeps only these fields, besides the id, the labels and the ratings.
        exclude: Leaves these fields out.
        id_field: The id's key, if it is not `id`, `video_id` or `example/id`.
        label_field: The labels' key, if it is not `labels`, `clip/label/index` or `label`.
        skip_bad: Leaves bad files out, and lists them in `Dataset.skipped`.
        overwrite: Replaces another dataset, once the new one is whole. Only our files are deleted.
        shard_bytes: The size to aim for in a shard. A source is never split.
        workers: The number of processes. The result does not depend on it.
        progress: Shows a progress bar on stderr.
        labels: A table with the columns `id` and `labels`, for videos that have no labels.
        vocabulary: The names of the classes, which the dataset keeps. It gives indices to the
            names in `labels`.
        accept: Warnings to silence, by the word that each of them gives.
        beam: Apache Beam's pipeline options, such as `["--runner=DataflowRunner"]`. If they are
            given, even as `[]`, Beam writes the shards. The result is the same.
        id_column: The column of `labels` that has the ids.
        label_column: Its column that has the labels, or several that each mark one class.
        columns: The names of its columns, if it has no header.
        where: Conditions such as `"split=train"` or `"score>=0.5"`. Only the rows of `labels`
            that meet all of them are used.
        shapes: For TFRecords, `(None, width)` for each vector that is a run of flattened frames.
            For arrays, as in `write`.
        quantize: For arrays, as in `write`.
        skip_bad_videos: Leaves bad videos out, keeps the rest of their files, and lists them in
            `Dataset.skipped`.
        summary: Prints on stderr what was read and how. The default follows `progress`.

    Returns:
        The dataset.

    Example:
        >>> len(yt.convert("raw/train*.tfrecord", "data/copy"))
        24
    """
    if workers is not None and workers < 1:
        raise DataError(f"workers is {workers}. Give 1 or more, or leave it out to use every core.")
    options = Options(
        features=features,
        exclude=exclude,
        id_field=id_field,
        label_field=label_field,
        labels=labels,
        vocabulary=vocabulary,
        id_column=id_column,
        label_column=label_column,
        columns=columns,
        where=where,
        shapes=shapes,
        quantize=quantize,
        skip_bad=skip_bad,
        skip_bad_videos=skip_bad_videos,
        overwrite=overwrite,
        shard_bytes=shard_bytes,
        accept=accept,
    )
    paths = files.split_paths(sources)
    is_dataset = len(paths) == 1 and discovery.is_dataset(paths[0])
    found = [] if is_dataset else discovery.find(paths)
    if beam is not None and (is_dataset or discovery.are_arrays(found)):
        raise DataError(f"Beam converts only TFRecords, which {paths[0]} is not. Leave beam out.")
    if is_dataset:
        options.refuse(_NOT_FOR_A_DATASET, f"cannot change the dataset {paths[0]}, which is copied")
        dataset = upgrade(paths[0], destination, options, workers, progress)
    elif discovery.are_arrays(found):
        dataset = store(array_files.of_folder(found, options), destination, options)
    else:
        locally = functools.partial(run_jobs, workers=workers, progress=progress)
        runner = locally if beam is None else beam_runner(beam)
        dataset = run_conversion(runner, found, destination, options)
    return announced(dataset, progress if summary is None else summary)

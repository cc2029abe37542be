"""Checks every byte of a dataset against its manifest."""

from tqdm.contrib.concurrent import thread_map

from yt8m_grain.io import files
from yt8m_grain.store import manifest


def verify(path: files.PathLike) -> dict[str, str | None]:
    """Reads every stored file, and gives for each what is wrong with it, or None."""
    folder = files.normalize(path)
    entries = files.listing(folder)
    stored = {f"{folder}/{f.name}": f for f in manifest.read(folder, entries).stored_files()}

    def problem(path: str) -> str | None:
        return stored[path].size_problem(entries) or _content_problem(path, stored[path])

    problems = thread_map(problem, stored, desc="Verifying", unit="file", max_workers=8)
    return dict(zip(stored, problems))


def _content_problem(path: str, file: manifest.StoredFile) -> str | None:
    try:
        return None if files.digest(path) == file.hash else "is damaged or swapped"
    except OSError as error:
        return f"cannot be read ({error})"

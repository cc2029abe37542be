"""Checks every byte of a dataset against its manifest."""

from tqdm import tqdm

from yt8m_grain.errors import ExplainedError
from yt8m_grain.format import manifest
from yt8m_grain.runtime import threads
from yt8m_grain.stores import files


def verify(path: files.PathLike) -> dict[str, str | None]:
    """Reads every stored file, and gives for each what is wrong with it, or None."""
    folder = files.normalize(path)
    entries = files.listing(folder)
    stored = {f"{folder}/{f.name}": f for f in manifest.read(folder, entries).stored_files()}

    def problem(path: str) -> str | None:
        found = stored[path].size_problem(entries) or _content_problem(path, stored[path])
        bar.update()
        return found

    with tqdm(desc="Verifying", total=len(stored), unit="file") as bar:
        return dict(zip(stored, threads.overlap(problem, list(stored), 8)))


def _content_problem(path: str, file: manifest.StoredFile) -> str | None:
    try:
        return None if files.digest(path) == file.hash else "is damaged or swapped"
    except ExplainedError:
        raise  # The bucket is at fault, not the file.
    except OSError as error:
        return f"cannot be read ({error})"

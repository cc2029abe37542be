"""Checks every byte of a dataset against its manifest."""

from yt8m_grain.errors import ExplainedError
from yt8m_grain.format import manifest
from yt8m_grain.runtime import threads
from yt8m_grain.runtime.progress import progress_bar
from yt8m_grain.stores import files
from yt8m_grain.stores.store import FileInfo


def verify(path: files.PathLike) -> dict[str, str | None]:
    """Reads every stored file, and gives for each what is wrong with it, or None."""
    folder = files.normalize(path)
    stored = {f"{folder}/{file.name}": file for file in manifest.read(folder).stored_files()}

    def problem(path: str) -> str | None:
        found = _problem(path, stored[path])
        bar.update()
        return found

    with progress_bar("Verifying", len(stored), unit="file") as bar:
        return dict(zip(stored, threads.overlap(problem, list(stored), 8)))


def _problem(path: str, file: manifest.StoredFile) -> str | None:
    try:
        if files.has_digest(path, file.hash):
            return None
        return (
            file.size_problem({file.name: files.entry(path) or FileInfo(0)})
            or "is damaged or swapped"
        )
    except FileNotFoundError:
        return "is missing"
    except ExplainedError:
        raise  # The store is at fault, not the file.
    except OSError as error:
        return f"cannot be read ({error})"

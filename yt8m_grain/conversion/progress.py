"""The progress bar of a job that is measured in bytes."""

from typing import Any

from tqdm import tqdm


def progress_bar(description: str, size: int | None, shown: bool = True) -> Any:
    return tqdm(
        desc=description, total=size, unit="B", unit_scale=True, mininterval=1, disable=not shown
    )

"""The chart of `yt8m-grain stats --plot`. Needs the `plot` extra."""

import os
from collections.abc import Callable

import numpy as np

from yt8m_grain.errors import DataError, missing_extra
from yt8m_grain.io import files


def plotter(path: str) -> Callable[[np.ndarray, np.ndarray], None]:
    """A function that draws label counts and frame lengths. What can fail does so now."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise missing_extra("--plot", "plot", error) from None
    figure = Figure(figsize=(10, 4), layout="constrained")
    kind = os.path.splitext(path)[1][1:].lower() or "png"
    if kind not in figure.canvas.get_supported_filetypes():
        raise DataError(f"--plot is {path}. Give a name that ends in .png, .svg or .pdf.")

    def draw(label_counts: np.ndarray, frame_lengths: np.ndarray) -> None:
        labels, lengths = figure.subplots(1, 2)
        counts = np.sort(label_counts[label_counts > 0])[::-1]
        labels.plot(np.arange(1, len(counts) + 1), counts, marker=".")
        labels.set(title="Label frequencies", xlabel="Class, by rank", ylabel="Rows")
        if len(counts):
            labels.set(xscale="log", yscale="log")
        lengths.bar(np.arange(len(frame_lengths)), frame_lengths, width=1)
        lengths.set(title="Frame lengths", xlabel="Real frames", ylabel="Rows")
        lengths.locator_params(axis="x", integer=True)
        with files.replacing(files.normalize(path)) as local:
            figure.savefig(local, format=kind)

    return draw

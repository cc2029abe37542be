"""Which model to build. Only what the user gives is imported, and never a name in a run folder."""

import functools
import os
import pkgutil
import sys
from collections.abc import Callable
from typing import NamedTuple

from flax import nnx

from yt8m_grain import DataError
from yt8m_grain.train.models import MODELS

Builder = Callable[[int, int, nnx.Rngs], nnx.Module]


class Model(NamedTuple):
    name: str  # That of a built-in model, or "module:Class".
    build: Builder


def choose(given: str | Builder | None, recorded: str | None = None) -> Model:
    """The model that is given, or else the built-in one that a run recorded."""
    if given is None and (given := recorded or "logistic") not in MODELS:
        raise DataError(
            f"This run has a model of your own, {recorded}. A run folder never causes code to be "
            f"imported, so give it again: --model {recorded}, or model= in Python."
        )
    build = (MODELS.get(given) or _imported(given)) if isinstance(given, str) else given
    if isinstance(build, nnx.Module) or not callable(build):
        raise DataError(
            f"model is {type(build)}. Give a class, built as Class(width, num_classes, rngs)."
        )
    named = build.func if isinstance(build, functools.partial) else build
    own = f"{named.__module__}:{getattr(named, '__qualname__', type(named).__name__)}"
    return Model(next((name for name, known in MODELS.items() if known is build), own), build)


def _imported(name: str) -> Builder:
    if ":" not in name:
        raise DataError(f"model is {name!r}. Give {', '.join(MODELS)}, or module:Class.")
    if os.getcwd() not in sys.path:  # As under `python -m`, which a console script is not.
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise DataError(
            f"The model {name} cannot be imported: {error}. For the class Net in my_model.py, in "
            "the working directory or on PYTHONPATH, write my_model:Net."
        ) from None

"""Which model and loss to use. Only what the user gives is imported, never a run folder's name."""

import functools
import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from flax import nnx

from yt8m_grain import DataError
from yt8m_grain.train.models import MODELS

Builder = Callable[[int, int, nnx.Rngs], nnx.Module]
Loss = Callable[[Any, dict[str, Any]], Any]


class Model(NamedTuple):
    name: str  # That of a built-in model, or "module:Class".
    build: Builder


def choose(given: str | Builder | None, recorded: str | None = None) -> Model:
    """The model that is given, or else the built-in one that a run recorded."""
    if given is None and recorded not in (None, *MODELS):
        raise DataError(
            f"This run has a model of your own, {recorded}. A run folder never causes code to be "
            f"imported, so give it again: --model {recorded}, or model= in Python."
        )
    given = given or recorded or "logistic"
    if isinstance(given, str) and given not in MODELS and ":" not in given:
        raise DataError(f"model is {given!r}. Give {', '.join(MODELS)}, or module:Class.")
    build = (MODELS.get(given) or _imported(given)) if isinstance(given, str) else given
    if isinstance(build, nnx.Module) or not callable(build):
        raise DataError(
            f"model is {type(build)}. Give a class, built as Class(width, num_classes, rngs)."
        )
    built_in = [name for name, known in MODELS.items() if known is build]
    return Model(built_in[0] if built_in else name_of(build), build)


def choose_loss(given: str | Loss | None) -> Loss | None:
    if isinstance(given, str) and ":" not in given:
        raise DataError(f"loss is {given!r}. Give module:function.")
    loss = _imported(given) if isinstance(given, str) else given
    if loss is not None and not callable(loss):
        raise DataError(f"loss is {type(loss)}. Give a function of the outputs and the batch.")
    return loss


def name_of(function: Callable[..., Any]) -> str:
    named = function.func if isinstance(function, functools.partial) else function
    return f"{named.__module__}:{getattr(named, '__qualname__', type(named).__name__)}"


def _imported(name: str) -> Any:
    if os.getcwd() not in sys.path:  # As under `python -m`, which a console script is not.
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise DataError(
            f"{name} cannot be imported: {error}. For Net in my_model.py, which is in "
            "the working directory or on PYTHONPATH, write my_model:Net."
        ) from None

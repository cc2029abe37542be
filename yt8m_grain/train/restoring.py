"""Takes a run's weights, after checking that they mean the same for the data at hand."""

from typing import Any

import jax

from yt8m_grain import DataError
from yt8m_grain.errors import warn
from yt8m_grain.train import inputs
from yt8m_grain.train.log import say
from yt8m_grain.train.run_dir import RunDir
from yt8m_grain.train.task import Task, Weights


def describe(task: Task) -> dict[str, Any]:
    return _shape(task.model.name, task.width, task.config.num_classes) | {"inputs": task.inputs}


def _shape(model: str, width: int, num_classes: int) -> dict[str, Any]:
    return {"model": model, "width": width, "num_classes": num_classes}


def _check_shape(run: RunDir, task: Task, num_classes: int) -> None:
    held = _shape(*(run.description[key] for key in ("model", "width", "num_classes")))
    needed = _shape(task.model.name, task.width, num_classes)
    # A class's module is `__main__` in its own script, so only the class's name is compared.
    names = {shape["model"].rpartition(":")[2] for shape in (held, needed)}
    if len(names) > 1 or held | {"model": ""} != needed | {"model": ""}:
        raise DataError(
            f"{run.path} holds {held}, but this needs {needed}. Use that run's model, features "
            "and num_classes, or another run."
        )


def _input_differences(run: RunDir, task: Task) -> str:
    return "; ".join(inputs.differences(run.description.get("inputs", task.inputs), task.inputs))


def restore(run: RunDir, task: Task) -> Weights:
    _check_shape(run, task, task.config.num_classes)
    if found := _input_differences(run, task):
        raise DataError(f"{run.path} was trained on other inputs: {found}. Restore those settings.")
    return run.restore_arrays("weights", task.weight_shapes(task.config.num_classes))


def adapt(source: RunDir, task: Task) -> Weights:
    """The source's weights wherever their shapes fit, and new ones elsewhere."""
    _check_shape(source, task, classes := source.description["num_classes"])
    if found := _input_differences(source, task):
        warn(f"{source.path} was trained on other inputs, so its weights may not help: {found}.")
    old = dict(
        jax.tree.flatten_with_path(source.restore_arrays("weights", task.weight_shapes(classes)))[0]
    )
    anew = []

    def take(path: Any, new: jax.Array) -> jax.Array:
        if path in old and old[path].shape == new.shape:
            return old[path]
        anew.append(jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value"))
        return new

    weights = jax.tree.map_with_path(take, task.new_weights())
    if anew:
        say(f"{source.path} has {classes} classes, so these weights start anew: {', '.join(anew)}")
    return weights

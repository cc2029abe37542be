"""A run's folder: Orbax checkpoints and TensorBoard events."""

import contextlib
import functools
import uuid
from collections.abc import Mapping
from typing import Any

import jax
import orbax.checkpoint as ocp
import tensorboardX

from yt8m_grain import DataError
from yt8m_grain.io import files
from yt8m_grain.train.task import Task


class RunDir(contextlib.AbstractContextManager["RunDir"]):
    """A checkpoint holds the items `description`, `weights`, `optimizer` and `data`."""

    def __init__(self, path: files.PathLike, create: bool = False) -> None:
        self.path = files.normalize(path)
        options = ocp.CheckpointManagerOptions(max_to_keep=3, create=create)
        self._manager = ocp.CheckpointManager(f"{self.path}/checkpoints", options=options)
        self.step = self._manager.latest_step()
        if self.step is None and not create:
            raise DataError(f"{self.path} has no checkpoint. Give the --run-dir of a training run.")
        self._events: Any = None

    @functools.cached_property
    def description(self) -> dict[str, Any]:
        return self.restore_json("description")

    def save(self, step: int, task: Task, weights: Any, optimizer: Any, data: Any) -> None:
        items = ocp.args.Composite(
            description=ocp.args.JsonSave(task.description),
            weights=ocp.args.StandardSave(weights),
            optimizer=ocp.args.StandardSave(optimizer),
            data=ocp.args.JsonSave(data),
        )
        self._manager.save(step, args=items, force=True)
        self.step = step

    def restore_json(self, item: str) -> Any:
        return self._restore(item, ocp.args.JsonRestore())

    def restore_arrays(self, item: str, like: Any) -> Any:
        """Restores into the shardings of `like`, on whatever hosts there are now."""
        return self._restore(item, ocp.args.StandardRestore(like))

    def _restore(self, item: str, how: Any) -> Any:
        return self._manager.restore(self.step, args=ocp.args.Composite(**{item: how}))[item]

    def restore_weights(self, task: Task) -> Any:
        if self.description != task.description:
            raise DataError(
                f"{self.path} holds {self.description}, but this needs {task.description}. Use "
                "that run's model, features and num_classes, or another run."
            )
        shapes = jax.jit(task.new_weights, out_shardings=task.replicated).eval_shape()
        return self.restore_arrays("weights", shapes)

    def log(self, step: int, line: str | None, scalars: Mapping[str, float]) -> None:
        """Prints `line` and records `scalars`, on host 0."""
        if jax.process_index() == 0:
            self._events = self._events or tensorboardX.SummaryWriter(
                self.path, flush_secs=10, filename_suffix=f".{uuid.uuid4().hex[:8]}"
            )
            for tag, value in scalars.items():
                # add_scalar would replace the @ of the starter code's tags.
                summary = tensorboardX.proto.summary_pb2.Summary()
                summary.value.add(tag=tag, simple_value=value)
                self._events.file_writer.add_summary(summary, step)
            if line:
                print(line, flush=True)

    def __exit__(self, *exception: object) -> None:
        self._manager.close()  # Waits for a save that is under way.
        if self._events:
            self._events.close()

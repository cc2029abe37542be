"""One step of training, compiled."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx

import yt8m_grain as yt
from yt8m_grain.train.task import Task, Weights
from yt8m_grain.transforms.plan import Batch


def compile_step(task: Task, optimizer: optax.GradientTransformation) -> Any:
    """The step takes a list of batches, and makes one update from the mean loss of their rows."""

    def train_step(
        weights: Weights, state: Any, batches: list[Batch], votes: jax.Array
    ) -> tuple[Any, ...]:
        parameters, rest = nnx.split_state(weights, nnx.Param, ...)
        rows = jnp.maximum(sum(yt.real_rows(batch).sum() for batch in batches), 1)

        def loss_of(parameters: Weights, rest: Weights, batch: Batch) -> tuple[jax.Array, Any]:
            total, (logits, updated) = task.loss(nnx.merge_state(parameters, rest), batch, True)
            # What a model only records, such as with `sow`, is not carried on.
            kept = dict(nnx.to_flat_state(updated))
            return total / rows, (
                logits,
                nnx.from_flat_state({k: kept[k] for k, _ in nnx.to_flat_state(rest)}),
            )

        def add(carried: Any, batch: Batch) -> tuple[Any, Any]:
            gradients, rest = carried
            (loss, (logits, rest)), more = jax.value_and_grad(loss_of, has_aux=True)(
                parameters, rest, batch
            )
            return (jax.tree.map(jnp.add, gradients, more), rest), (loss, logits)

        stacked = jax.tree.map(lambda *arrays: jnp.stack(arrays), *batches)
        zeros = jax.tree.map(jnp.zeros_like, parameters)
        (gradients, rest), (losses, logits) = jax.lax.scan(add, (zeros, rest), stacked)
        updates, state = optimizer.update(gradients, state, parameters)
        weights = nnx.merge_state(optax.apply_updates(parameters, updates), rest)
        return weights, state, losses.sum(), jax.nn.sigmoid(logits[-1]), votes.max()

    whole, split = task.replicated, task.sharding
    return jax.jit(
        train_step, out_shardings=(whole, whole, whole, split, whole), donate_argnums=(0, 1)
    )


def new_state(task: Task, optimizer: optax.GradientTransformation, weights: Weights) -> Any:
    return jax.jit(optimizer.init, out_shardings=task.replicated)(
        nnx.filter_state(weights, nnx.Param)
    )


@jax.jit
def is_sound(finite: Any, not_nan: Any) -> jax.Array:
    """Whether the floats of one tree are all finite, and the other has no NaN."""

    def floats(tree: Any) -> list[jax.Array]:
        return [leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.floating)]

    checks = [jnp.isfinite(x).all() for x in floats(finite)] + [
        ~jnp.isnan(x).any() for x in floats(not_nan)
    ]
    return jnp.array(checks).all()

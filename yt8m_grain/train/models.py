"""Three baselines. Each maps `frames [B, T, D]` and `real [B, T]` to `logits [B, classes]`."""

import math

import jax
import jax.numpy as jnp
from flax import nnx


def _unit(values: jax.Array) -> jax.Array:
    return values * jax.lax.rsqrt(jnp.maximum(jnp.sum(values**2, -1, keepdims=True), 1e-12))


def _mean_frame(frames: jax.Array, real: jax.Array) -> jax.Array:
    return _unit(jnp.sum(frames, axis=1, where=real[..., None]))


def _classifier(inputs: int, outputs: int, classes: int, rngs: nnx.Rngs) -> nnx.Linear:
    # Starting near one label per row saves the many steps that only learn that labels are rare.
    bias = nnx.initializers.constant(-math.log(classes))
    return nnx.Linear(inputs, outputs, bias_init=bias, rngs=rngs)


class Logistic(nnx.Module):
    def __init__(self, width: int, classes: int, rngs: nnx.Rngs) -> None:
        self.output = _classifier(width, classes, classes, rngs)

    def __call__(self, frames: jax.Array, real: jax.Array) -> jax.Array:
        return self.output(_mean_frame(frames, real))


class MixtureOfExperts(nnx.Module):
    """For each class, a softmax gate over logistic experts and one that always says no."""

    def __init__(self, width: int, classes: int, rngs: nnx.Rngs, experts: int = 2) -> None:
        self.classes = classes
        self.gates = nnx.Linear(width, (experts + 1) * classes, use_bias=False, rngs=rngs)
        self.experts = _classifier(width, experts * classes, classes, rngs)

    def __call__(self, frames: jax.Array, real: jax.Array) -> jax.Array:
        video = _mean_frame(frames, real)
        shape = (len(frames), -1, self.classes)
        gates = self.gates(video).reshape(shape)
        votes = self.experts(video).reshape(shape)
        # log(p) - log(1 - p), in which the softmax's denominator cancels.
        yes = jax.nn.logsumexp(gates[:, 1:] + jax.nn.log_sigmoid(votes), axis=1)
        no = jax.nn.logsumexp(gates[:, 1:] + jax.nn.log_sigmoid(-votes), axis=1)
        return yes - jnp.logaddexp(no, gates[:, 0])


class DeepBagOfFrames(nnx.Module):
    """Projects each frame onto clusters, and takes each cluster's maximum over the real frames."""

    def __init__(
        self, width: int, classes: int, rngs: nnx.Rngs, clusters: int = 2048, hidden: int = 512
    ) -> None:
        self.clusters = nnx.Linear(width, clusters, rngs=rngs)
        # Not batch norm, whose statistics padding would enter.
        self.norm = nnx.LayerNorm(clusters, rngs=rngs)
        self.hidden = nnx.Linear(clusters, hidden, rngs=rngs)
        self.output = _classifier(hidden, classes, classes, rngs)

    def __call__(self, frames: jax.Array, real: jax.Array) -> jax.Array:
        bag = jnp.max(self.clusters(_unit(frames)), axis=1, where=real[..., None], initial=0.0)
        return self.output(nnx.relu(self.hidden(self.norm(bag))))


MODELS = {"logistic": Logistic, "moe": MixtureOfExperts, "dbof": DeepBagOfFrames}

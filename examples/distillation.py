"""Distillation: a student that hears only the audio learns from a teacher that also sees.

    python examples/distillation.py data/validate distilled

The teacher's predictions are saved in the folder, and joined to the student's batches by id.
Needs the `train` extra.
"""

import dataclasses
import sys
from typing import Any

import jax
import optax

import yt8m_grain as yt
from yt8m_grain import train

OPTIONS = train.Options(steps=200, learning_rate=0.03)


def distillation_loss(logits: jax.Array, batch: dict[str, Any]) -> jax.Array:
    """One loss per row, against targets halfway between the labels and the teacher's scores."""
    targets = (batch["labels"] + batch["teacher"]) / 2
    return optax.sigmoid_binary_cross_entropy(logits, targets).sum(axis=1)


def main(data: str, folder: str) -> None:
    config = yt.DataConfig(data, 256, num_folds=5, folds=[0, 1, 2, 3])
    train.train(config, f"{folder}/teacher", OPTIONS)
    train.predict(config, f"{folder}/teacher", scores=f"{folder}/scores")

    audio = dataclasses.replace(config, feature_names=["mean_audio"])
    joined = dataclasses.replace(audio, joins={"teacher": f"{folder}/scores"})
    train.train(joined, f"{folder}/student", OPTIONS, loss=distillation_loss)

    for name, inputs in (("teacher", config), ("student", audio)):
        scores = train.evaluate(dataclasses.replace(inputs, folds=[4]), f"{folder}/{name}")
        print(f"{name} GAP {scores['gap']:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

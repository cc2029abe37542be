"""`make demo`: converts, loads on 8 CPU devices, resumes, trains, is interrupted and goes on.

python -m examples.demo ['some/*.tfrecord']
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from typing import Any

import jax
import numpy as np

import yt8m_grain as yt
from examples import synthetic
from yt8m_grain import cli
from yt8m_grain.conversion import inspect


def ids(batches: Any, steps: int) -> list[bytes]:
    return [i for batch in itertools.islice(batches, steps) for i in batch["video_ids"].ravel()]


def show_resume(settings: dict[str, Any]) -> None:
    config = yt.DataConfig(**settings, is_training=True, include_video_id=True)
    batches = yt.load(config, yt.data_parallel())
    for key, spec in batches.element_spec.items():
        where = f"on {spec.sharding.num_devices} devices" if spec.sharding else "on the host"
        print(f"{key}: {spec.dtype}{list(spec.shape)} {where}")
    stopped, resumed = iter(batches), iter(batches)
    before, state = ids(stopped, 3), json.dumps(stopped.get_state())
    resumed.set_state(json.loads(state))
    after, expected = ids(resumed, 3), ids(iter(batches), 6)[len(before) :]
    print(f"stopped at {state}\nresumed with  {after[:4]}\nnever stopped {expected[:4]}")
    print("the rows continue" if after == expected else sys.exit("the rows differ"))


def show_training(settings: dict[str, Any], folder: str) -> None:
    with open(f"{folder}/config.yaml", "w") as file:
        json.dump(settings | {"num_folds": 4, "folds": [0, 1, 2]}, file, ensure_ascii=False)
    words = ["train", file.name, "eval.folds=3", f"--run-dir={folder}/run", "--steps=150"]
    command = [sys.executable, "-m", "yt8m_grain", *words, "--log-every=25"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as first:
        for line in first.stdout or ():
            print(line, end="")
            if line.startswith("step 50 "):
                print("(sending SIGTERM)")
                first.terminate()
    second = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    labels = settings | {"feature_names": [], "feature_dtypes": None, "num_folds": 4}
    priors = yt.statistics.compute(yt.DataConfig(**labels, folds=[0, 1, 2])).label_priors
    metrics = yt.metrics.VideoMetrics(len(priors))
    for batch in yt.load(yt.DataConfig(**labels, folds=[3])):
        metrics.update(np.broadcast_to(priors, batch["labels"].shape), batch["labels"])
    gap = second.split("gap ")[1].split()[0]
    print(f"{second}\nGAP {gap}, against {metrics.compute()['gap']:.4f} for label frequencies")


def main(sources: list[str], folder: str) -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 8)
    os.environ["JAX_PLATFORMS"] = "cpu"
    print("1. Convert")
    dataset = yt.convert(sources or synthetic.write_tfrecords(folder, 400), f"{folder}/data")
    facts = inspect.of_dataset(dataset).to_json()
    print(f"{len(dataset)} videos with {dataset.schema}\n\n2. Load, stop and resume")
    settings = {key: facts["config"][key] for key in ("input_path", "feature_names", "num_classes")}
    settings |= {"global_batch_size": 64, "num_sample_frames": 30}
    show_resume(settings)
    print("\n3. Train, be interrupted, and resume")
    if not facts["num_labels"] or len(dataset) < 40:
        return print("Skipped: training needs labels, on 40 videos or more.")
    return show_training(settings, folder)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory(prefix="yt8m-grain-demo-") as scratch:
        sys.exit(cli.reporting(lambda: main(sys.argv[1:], scratch)))

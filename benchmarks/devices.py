"""What a batch costs the thread that asks for it, when the devices make its floats."""

import statistics
import time

import jax

import yt8m_grain as yt
from benchmarks import data, report
from benchmarks.timing import in_fresh_process
from yt8m_grain.loading.placement import Placement

_DEVICES, _BATCHES = 8, 200


def launch_milliseconds(path: str) -> list[float]:
    """The CPU time of `next` on a batch that is ready, and that with a program for each device.

    The time on the clock would say little, since CPU devices compute on the caller's own cores.
    """
    jax.config.update("jax_num_cpu_devices", _DEVICES)
    config = yt.DataConfig(
        path, 128, is_training=True, num_sample_frames=30, dequantize_on="device"
    )
    loader = yt.load(config, yt.data_parallel())
    dequantize, dense = yt.transforms.Dequantize(), yt.transforms.MultiHot(len(loader.classes))
    on_one = jax.jit(lambda rows: dense.map(dequantize.map(rows)))

    def assemble(*parts: jax.Array) -> jax.Array:
        shape = (128, *parts[0].shape[1:])
        return jax.make_array_from_single_device_arrays(shape, yt.data_parallel(), list(parts))

    def for_each_device(_: Placement, staged: dict) -> dict:
        shares = [
            jax.tree.map(lambda a, n=n: a.addressable_data(n), staged) for n in range(_DEVICES)
        ]
        return jax.tree.map(assemble, *map(on_one, shares))

    batches, medians = iter(loader), []
    for finish in (Placement.finish, for_each_device):
        Placement.finish, seconds = finish, []
        for _ in range(_BATCHES):
            time.sleep(0.02)  # The threads fill the queue, as they would during a training step.
            started = time.thread_time()
            batch = next(batches)
            seconds.append(time.thread_time() - started)
            jax.block_until_ready(batch)
        medians.append(1000 * statistics.median(seconds))
    return medians


def cost_of_launching() -> None:
    one, each = in_fresh_process(launch_milliseconds, data.converted("frame"))
    title = f"CPU milliseconds of the calling thread, on {_DEVICES} CPU devices"
    report.heading(title, "One program for all", "One for each device", "Ratio")
    report.row([one, each, one / each])

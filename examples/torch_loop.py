r"""A PyTorch model on several ranks, each of which reads only its own part of every batch.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29500 \
        examples/torch_loop.py data/train run.pt 200

Run it again with more steps, on any count of ranks, and it continues with the next row.
"""

import itertools
import os
import sys

import grain
import torch
from torch import distributed, nn

import yt8m_grain as yt


def main(data: str, checkpoint: str, steps: str) -> None:
    distributed.init_process_group("gloo")  # With GPUs, "nccl".
    rank, count = distributed.get_rank(), distributed.get_world_size()
    config = yt.DataConfig(data, 256, is_training=True, num_sample_frames=30)
    loader = yt.load(config, grain.sharding.ShardOptions(rank, count))
    batches = iter(loader)

    torch.manual_seed(0)
    linear = nn.Linear(loader.element_spec["video_matrix"].shape[-1], config.num_classes)
    model = nn.parallel.DistributedDataParallel(linear)
    optimizer, first = torch.optim.Adam(model.parameters(), 0.01), 0
    if os.path.exists(checkpoint):
        saved = torch.load(checkpoint, weights_only=True)
        linear.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        batches.set_state(saved["data"])  # Every rank has the same state.
        first = saved["step"]

    last = max(first, int(steps))
    for step, batch in enumerate(itertools.islice(batches, last - first), first + 1):
        frames, labels = torch.from_numpy(batch["video_matrix"]), torch.from_numpy(batch["labels"])
        logits = model(nn.functional.normalize(frames.mean(dim=1)))
        loss = nn.functional.binary_cross_entropy_with_logits(logits, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and step % 20 == 0:
            print(f"step {step}  loss {loss.item():.5f}")

    if rank == 0:
        state = {"model": linear.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state | {"data": batches.get_state(), "step": last}, checkpoint)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])

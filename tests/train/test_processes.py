"""The flags with which each GPU gets a process of its own."""

import inspect

import jax
import pytest

BY_HAND = "--coordinator=127.0.0.1:1", "--num-hosts=16", "--host-id=11"


@pytest.mark.parametrize("joining", [BY_HAND, ["--distributed"]])
def test_jax_is_told_which_devices_are_this_processs(command, monkeypatch, tmp_path, joining):
    signature, told = inspect.signature(jax.distributed.initialize), {}

    def stop_before_connecting(*arguments, **options):
        told.update(signature.bind(*arguments, **options).arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(jax.distributed, "initialize", stop_before_connecting)
    words = "train", "frame", "--run-dir", tmp_path, "--local-devices=2,3"
    assert "Add --distributed or --coordinator" in command(*words).err and not told
    command(*words, *joining)
    assert told["local_device_ids"] == [2, 3]

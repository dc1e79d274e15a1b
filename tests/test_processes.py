"""Training in processes of its own: devices, hosts and signals."""

import signal
import socket
import time

import pytest
from helpers import assert_trees_close, python, start, tiny_flags

from emface_jax.storage.checkpoints import restore_checkpoint
from emface_jax.storage.runs import checkpoint_steps

TWO_DEVICES = {"JAX_NUM_CPU_DEVICES": "2"}
SGD = {"optimizer": "sgd", "steps": 2, "warmup": 0.0, "learning_rate": 0.1}


def finish(process, status=0):
    messages = process.communicate(timeout=300)[1]
    assert process.returncode == status and "Traceback" not in messages, messages


def trained(run, environment=None, **train):
    finish(start(*tiny_flags(run, **train), **environment or {}))
    return restore_checkpoint(run)


def wait_for_a_checkpoint(process, run, after):
    while max(checkpoint_steps(run), default=0) <= after:
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("one"), **SGD)


def test_two_devices_give_the_same_update_and_plain_orbax_opens_it(on_one_device, tmp_path):
    assert_trees_close(trained(tmp_path, TWO_DEVICES, **SGD), on_one_device, atol=2e-5)
    code = f"""
import orbax.checkpoint as ocp
tree = ocp.StandardCheckpointer().restore({str(tmp_path / "checkpoints/2")!r})
print(tree["format_version"], tree["step"], tree["variables"]["params"]["head"]["box_bias"].shape)
"""
    assert python(code, JAX_NUM_CPU_DEVICES="3").split() == ["1", "2", "(4,)"]


def test_two_hosts_give_the_same_update(on_one_device, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        flags = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--hosts=2"
    flags += (f"--export={tmp_path / 'm.safetensors'}",)
    hosts = [start(*tiny_flags(tmp_path, **SGD), *flags, f"--host_id={i}") for i in range(2)]
    try:
        finish(hosts[1])
        assert (tmp_path / "m.safetensors").exists()  # the second waited for the first
        finish(hosts[0])
    finally:
        for host in hosts:
            host.kill()
    assert_trees_close(restore_checkpoint(tmp_path), on_one_device, atol=2e-5)


def test_accumulation_gives_the_same_update(emface, tmp_path):
    for parts in 1, 2:
        flags = tiny_flags(tmp_path / str(parts), freeze_norm=True, accumulation=parts, **SGD)
        assert emface(*flags)[0] == 0
    assert_trees_close(*(restore_checkpoint(tmp_path / run) for run in "12"), atol=2e-5)


def test_a_run_that_is_stopped_in_every_way_ends_with_the_same_bits(tmp_path):
    options, run = {"steps": 120, "checkpoint_every": 10, "solo": 0.1}, tmp_path / "stopped"
    for number in signal.SIGKILL, signal.SIGTERM, signal.SIGINT:
        process = start(*tiny_flags(run, **options))
        wait_for_a_checkpoint(process, run, after=max(checkpoint_steps(run), default=0))
        process.send_signal(number)
        finish(process, -number if number == signal.SIGKILL else 128 + number)
    assert_trees_close(trained(run, **options), trained(tmp_path / "alone", **options), rtol=0)

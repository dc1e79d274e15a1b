"""The processes that train together."""

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from emface_jax.errors import EmfaceError


def join_hosts(coordinator: str | None, hosts: int | None, host_id: int | None) -> None:
    """Start `jax.distributed`. With no coordinator, JAX finds a TPU pod or a Slurm job itself."""
    if coordinator is None:
        jax.distributed.initialize(local_device_ids=slurm_devices(os.environ))
        return
    on_loopback = coordinator.startswith(("127.", "localhost:", "[::1]"))
    jax.distributed.initialize(
        coordinator,
        hosts,
        host_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if on_loopback else None,
    )


def slurm_devices(environment: Mapping[str, str]) -> list[int] | None:
    """A Slurm task's share of the GPUs that it sees. JAX by itself would take only one."""
    visible = environment.get("CUDA_VISIBLE_DEVICES") or environment.get("ROCR_VISIBLE_DEVICES")
    if not visible or "SLURM_STEP_TASKS_PER_NODE" not in environment:
        return None
    count = len(visible.split(","))
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment["SLURM_STEP_TASKS_PER_NODE"])
    by_node = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    tasks = by_node[int(environment["SLURM_NODEID"])]
    bound = "SLURM_GPUS_PER_TASK" in environment or count < tasks  # it sees only its own
    if bound or count < int(environment.get("SLURM_GPUS_ON_NODE", count)):
        return list(range(count))
    first = count // tasks * int(environment["SLURM_LOCALID"])
    return list(range(first, first + count // tasks))


def is_first_host() -> bool:
    return jax.process_index() == 0


def from_first_host(arrays: Any) -> Any:
    """The first host's values of a tree of arrays that has the same shapes on every host."""
    return multihost_utils.broadcast_one_to_all(arrays) if jax.process_count() > 1 else arrays


def on_first_host(work: Callable[[], Any]) -> Any:
    """Do some work there while the others wait. All get its result, as JSON, or its error."""
    if jax.process_count() == 1:
        return work()
    try:
        outcome = {"result": work() if is_first_host() else None}
    except (EmfaceError, OSError) as error:
        outcome = {"error": str(error)}
    text = np.frombuffer(json.dumps(outcome).encode(), np.uint8)
    text = from_first_host(np.resize(text, int(from_first_host(len(text)))))
    outcome = json.loads(np.asarray(text, np.uint8).tobytes())
    if "error" in outcome:
        raise EmfaceError(outcome["error"])
    return outcome["result"]

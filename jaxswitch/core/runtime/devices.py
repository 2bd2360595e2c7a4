"""The devices that JAX offers, and their memory."""

import functools
import os

import jax

from jaxswitch.errors import InputError


def cores() -> int:
    """The number of CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def forced_plan() -> str:
    """The plan that `JAXSWITCH_PLAN` names: "cpu", "gpu", or "" to let each job's size decide."""
    name = os.environ.get("JAXSWITCH_PLAN", "")
    if name.lower() not in ("", "cpu", "gpu"):
        raise InputError(f"JAXSWITCH_PLAN is {name!r}: set it to cpu or gpu, or leave it unset.")
    return name.lower()


@functools.cache
def host() -> jax.Device:
    """The CPU, or JAX's default device if `JAX_PLATFORMS` leaves the CPU out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


def _is_accelerator(device: jax.Device) -> bool:
    return device.platform != "cpu"


def accelerators() -> list[jax.Device]:
    """The devices that take the GPU's plan: this machine's GPUs, or only the one that is set as JAX's default."""
    chosen, forced = jax.default_device.value, forced_plan()
    offered = [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)
    return [device for device in offered if forced == "gpu" or (_is_accelerator(device) and not forced)]


def free_bytes(device: jax.Device) -> int | None:
    """The memory that JAX may still take on a device. A CPU does not say."""
    statistics = device.memory_stats() or {}
    return statistics["bytes_limit"] - statistics["bytes_in_use"] if "bytes_limit" in statistics else None


def is_out_of_memory(error: Exception) -> bool:
    """Whether XLA could not allocate an array. It has no exception class for that, only a status code."""
    return isinstance(error, jax.errors.JaxRuntimeError | ValueError) and "RESOURCE_EXHAUSTED" in str(error)

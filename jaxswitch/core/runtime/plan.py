"""The plan of execution for each kind of device. No other module asks what the device is good at.

A CPU is fastest on small blocks that stay in its cache, with sums written as loops. On a GPU each step of a loop costs
a kernel launch however wide it is, so its plan takes few, wide steps. Results agree to rounding.
"""

import functools
import os
from typing import NamedTuple

import jax

from jaxswitch.errors import InputError


class Plan(NamedTuple):
    """How work is cut into blocks, and which form loops and sums take."""

    name: str
    wide: bool  # whether sums and sorts are whole-array operations, and one thread makes every call
    unroll: int  # the periods in one step of a recursion over time
    block_multiple: int  # a block's samples, as a multiple of the number that suits a CPU
    block_values: int  # the limit on a block's samples * rows * columns ** 2
    search_slots: int  # the most starts that are optimised at once
    search_values: int  # the limit on those starts * rows * states
    chunk_rows: int  # the simulated rows in one chunk of a study


CPU = Plan(
    "cpu",
    wide=False,
    unroll=1,
    block_multiple=1,
    block_values=2**21,
    search_slots=64,
    search_values=2**15,
    chunk_rows=204_800,
)
GPU = Plan(
    "gpu",
    wide=True,
    unroll=8,
    block_multiple=16,
    block_values=2**26,
    search_slots=2048,
    search_values=2**21,
    chunk_rows=3_200_000,
)


@functools.cache
def on_cpu() -> bool:
    """Whether compiled code runs on a CPU, whatever the plan."""
    return jax.default_backend() == "cpu"


@functools.cache
def plan() -> Plan:
    """The plan named by `JAXSWITCH_PLAN`, or else that of JAX's default device. It is chosen once in a process."""
    plans = {"": CPU if on_cpu() else GPU, "cpu": CPU, "gpu": GPU}
    name = os.environ.get("JAXSWITCH_PLAN", "")
    if name.lower() not in plans:
        raise InputError(f"JAXSWITCH_PLAN is {name!r}: set it to cpu or gpu, or leave it unset.")
    return plans[name.lower()]

"""The plan of execution for each kind of device, and the choice of device for a job. Nothing else decides either.

A CPU is fastest on small blocks that stay in its cache, with sums written as loops. On a GPU each step of a loop costs
a kernel launch however wide it is, so its plan takes few, wide steps. Results agree to rounding.
"""

import contextlib
from collections.abc import Generator
from contextvars import ContextVar
from typing import NamedTuple

import jax

from jaxswitch.core.runtime.devices import accelerators, cores, forced_plan, free_bytes, host

_ROWS_PER_CORE = 50_000  # a core fits about this many rows in the time that a GPU needs for its smallest job
_SAMPLES_PER_CORE = 32  # a core takes this many through a period in about the time of a kernel launch
_LIGHT_ROWS = 16  # this many rows of least squares or simulation cost about as much as one row of a search
THREADS_PER_GPU = 2  # one prepares a block while the other's runs
_BYTES_PER_VALUE = 64  # a fit's working memory, for each of a block's samples * rows * columns ** 2
_WIDEST_BLOCK = 2**16
_NARROWEST_BLOCK = 32


class Plan(NamedTuple):
    """How work is cut into blocks, and which form loops and sums take."""

    name: str
    wide: bool  # whether sums, sorts and the filter are whole-array operations
    unroll: int  # the periods in one step of a recursion over time
    block_values: int  # the limit on a block's samples * rows * columns ** 2
    search_slots: int  # the starts that are optimised at once
    search_values: int  # the limit on those starts * rows * states
    candidate_multiple: int  # the thresholds that are scored at once, as a multiple of what suits a CPU's cache
    unit_lanes: int  # the units of a panel, times the starts, that are filtered at once
    chunk_rows: int  # the simulated rows in one chunk of a study


CPU = Plan(
    "cpu",
    wide=False,
    unroll=1,
    block_values=2**21,
    search_slots=32,
    search_values=2**15,
    candidate_multiple=1,
    unit_lanes=256,
    chunk_rows=204_800,
)
GPU = Plan(
    "gpu",
    wide=True,
    unroll=8,
    block_values=2**27,
    search_slots=2048,
    search_values=2**22,
    candidate_multiple=256,
    unit_lanes=2**16,
    chunk_rows=6_553_600,
)


class Place(NamedTuple):
    """Where compiled code runs, and under which plan."""

    device: jax.Device
    plan: Plan
    block: int = 1  # the samples in a full block there; a job inside a shorter one compiles for as many


_placed: ContextVar[Place | None] = ContextVar("placed", default=None)


@contextlib.contextmanager
def placed(where: Place) -> Generator[None]:
    """Run the compiled calls of this thread at one place."""
    token = _placed.set(where)
    try:
        yield
    finally:
        _placed.reset(token)


def on_cpu() -> Place:
    return Place(host(), CPU)


def place() -> Place:
    """Where a compiled call runs now: with its job, or on the CPU if it belongs to none."""
    return _placed.get() or on_cpu()


def plan() -> Plan:
    """The plan for the code that is being traced. In the user's own program it is that of JAX's default device."""
    if where := _placed.get():
        return where.plan
    return GPU if accelerators() else CPU


class Workload(NamedTuple):
    """What decides whether a job gains from a GPU."""

    samples: int
    rows: int  # of each sample
    light: bool = False  # whether it needs no numerical search
    sequential: bool = True  # whether it loops over the rows, so that only many samples can fill a GPU

    @property
    def fewest_rows(self) -> int:
        """The total rows from which a GPU is sooner done than the CPU, on which one fit keeps two cores busy."""
        return _ROWS_PER_CORE * min(cores(), 2 * self.samples) * (_LIGHT_ROWS if self.light else 1)

    @property
    def is_large(self) -> bool:
        is_wide = not self.sequential or self.samples >= _SAMPLES_PER_CORE * cores()
        return is_wide and self.samples * self.rows >= self.fewest_rows


def places_for(workload: Workload) -> list[Place]:
    """The places that share a job: every GPU if it is large, or else the CPU. A job inside another stays with it."""
    if where := _placed.get():
        return [where]
    devices = accelerators() if workload.is_large or forced_plan() == "gpu" else []
    return [Place(device, GPU) for device in devices] or [on_cpu()]


def power_of_two(most: int) -> int:
    """The largest power of two that is at most `most`, and at least 1."""
    return 2 ** (max(int(most), 1).bit_length() - 1)


def cpu_block_size(rows: int, columns: int, most: int) -> int:
    """The samples in one compiled call on a CPU: `most`, or a smaller power of two when each sample is large."""
    return min(most, power_of_two(CPU.block_values // (rows * columns**2)))


def cpu_batch_size(samples: int, rows: int, columns: int) -> int:
    """`cpu_block_size` for a batch. Each block ends with a few slow starts, so a large batch takes large blocks."""
    samples = max(samples, place().block)
    # With 512, each of a sample's rows would fall in the same set of the processor's cache.
    return cpu_block_size(rows, columns, 64 if samples <= 256 else 256 if samples < 1024 else 520)


def affordable_values(device: jax.Device) -> int:
    """The limit on a block's samples * rows * columns ** 2 on a GPU, given the memory that it has free."""
    free = free_bytes(device)
    return GPU.block_values if free is None else min(GPU.block_values, free // (THREADS_PER_GPU * _BYTES_PER_VALUE))


def gpu_block_size(samples: int, rows: int, columns: int, values: int = GPU.block_values) -> int:
    """The samples in one compiled call on a GPU: all of them if they fit, so that their stragglers finish together."""
    whole_job = min(max(power_of_two(2 * samples - 1), _NARROWEST_BLOCK), _WIDEST_BLOCK) if samples > 1 else 1
    return min(whole_job, power_of_two(values // (rows * columns**2)))


def search_slots(samples: int, rows: int, states: int, recursive: bool = False) -> int:
    """How many starts are optimised at once: as many as the plan allows, and as the block's samples can keep busy."""
    # A single sample's starts depend on this number, so every device takes the CPU's and gives the same fit.
    limits = CPU if samples == 1 else plan()
    if limits.wide:
        most = max(min(8 * samples, limits.search_slots), samples // 8)
    else:
        most = 16 if 1 < samples <= 32 else limits.search_slots
    fewest = 16 if rows < 2_000 else 8 if rows < 20_000 else 2
    if recursive:  # its many short loops cost nearly as much for one slot as for 16
        fewest = 32 if rows < 20_000 and states > 1 else 16 if rows < 100_000 else 4
    return max(fewest, min(most, power_of_two(limits.search_values // (rows * states))))

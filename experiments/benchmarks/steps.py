"""What limits each job on a wide device, counted on any machine.

    JAXSWITCH_PLAN=gpu python -m experiments.benchmarks.steps [job ...]

A sequential step is one pass through the body of a compiled loop, or one level of a parallel scan. A slot is busy while
it optimises a start. Host time is the time outside compiled programs, with every block run in turn.
"""

import argparse
import collections
import math
import os
import time
from concurrent.futures import Future

import jax
from jax import lax

from experiments.benchmarks.gpu import JOBS
from experiments.benchmarks.timing import timed
from jaxswitch.core.numerics import multistart
from jaxswitch.core.runtime import batching, compilation
from jaxswitch.core.runtime.plan import plan

SIZES = {"regressions": 8192, "study": 8192, "long_series": 100_000, "bootstrap": 999, "thresholds": 8192, "compare": 1}
TOTALS = collections.Counter()


class InTurn:
    """Stands in for a thread pool, and runs each job at once."""

    def __init__(self, _):
        pass

    def submit(self, function, *arguments):
        (future := Future()).set_result(function(*arguments))
        return future

    def shutdown(self, **_):
        pass


def time_programs():
    cached = compilation.cached

    def with_timer(*arguments):
        program = cached(*arguments)

        def run(arrays):
            start = time.perf_counter()
            results = jax.block_until_ready(program(arrays))
            TOTALS["compiled"] += time.perf_counter() - start
            return results

        return run

    compilation.cached, batching.ThreadPoolExecutor = with_timer, InTurn


def count(name, amount):
    if plan().wide:  # work that stays on the CPU is not counted
        jax.debug.callback(lambda value: TOTALS.update({name: int(value)}), amount)


def count_steps():
    """Make every loop that is traced from now on report its steps as it runs."""
    scan, associative_scan, while_loop, fori_loop = lax.scan, lax.associative_scan, lax.while_loop, lax.fori_loop
    loop_over, advance = lax.map, multistart.advance

    def length(items):
        return len(jax.tree.leaves(items)[0])

    def counted(steps, function, *arguments, **options):
        count("steps", steps)
        return function(*arguments, **options)

    def counted_advance(state, *arguments):
        count("busy", (~state.done).sum())
        count("slots", len(state.done))
        return advance(state, *arguments)

    lax.scan = lambda f, first, xs, **o: counted(-(-length(xs) // o.get("unroll", 1)), scan, f, first, xs, **o)
    lax.map = lambda f, xs, **o: counted(-(-length(xs) // o.get("batch_size", 1)), loop_over, f, xs, **o)
    lax.associative_scan = lambda f, xs: counted(2 * int(math.log2(length(xs))), associative_scan, f, xs)
    lax.while_loop = lambda test, body, first: while_loop(test, lambda state: counted(1, body, state), first)
    lax.fori_loop = lambda a, b, *rest, **o: counted(0 if o.get("unroll") else b - a, fori_loop, a, b, *rest, **o)
    multistart.advance = counted_advance


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--host", action="store_true", help="measure the host's time, and count nothing")
    options = parser.parse_args()
    if options.host:
        time_programs()
    else:
        os.environ["JAXSWITCH_CACHE"] = ""
        count_steps()
    for name in options.jobs:
        run = JOBS[name][0](SIZES[name])
        for _ in range(1 + options.host):
            TOTALS.clear()
            seconds = timed(run)[1]
        if options.host:
            host = seconds - TOTALS["compiled"]
            print(f"{name}: {host:.3f} s on the host, {host / seconds:.1%} of {seconds:.2f} s", flush=True)
        else:
            busy = f", {TOTALS['busy'] / TOTALS['slots']:.0%} of slots busy" if TOTALS["slots"] else ""
            print(f"{name}: {TOTALS['steps']:,} sequential steps{busy}", flush=True)


if __name__ == "__main__":
    main()

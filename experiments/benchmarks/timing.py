"""What the benchmarks share."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def timed(work, repeats=1):
    """The last result, and the median time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return result, float(np.median(times))


def warm(work, repeats=7):
    work()
    return timed(work, repeats)


def peak_memory():
    """This process's, in GB."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e6


def tenfold(call, smaller):
    """Ten times the seconds that `call(smaller)` prints, then its seconds and memory at ten times that size.

    Each runs in a process of its own.
    """
    module = call.partition(".")[0]
    codes = (f"import {module}; {call.format(size)}" for size in (smaller, 10 * smaller))
    runs = [subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parent) for code in codes]
    (shorter, _), (seconds, peak) = (map(float, run.split()) for run in runs)
    return 10 * shorter, seconds, peak


def optima(ours, theirs):
    gap = np.atleast_1d(ours - np.nan_to_num(theirs, nan=-np.inf))
    if len(gap) == 1:
        return f"{gap[0]:+.4f}"
    return f"higher in {(gap > 1e-3).sum()}, lower in {(gap < -1e-3).sum()} of {len(gap)}"


def in_r(rscript, package, call, samples, repeats=1):
    """The numbers that `call` gives for each sample `y`, a row each, and its mean warm time."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(
            json.dumps([np.asarray(sample).tolist() for sample in samples]).replace("[", "list(").replace("]", ")")
        )
        file.flush()
        code = f"""suppressMessages(library({package}))
samples <- lapply(dget("{file.name}"), function(s) drop(do.call(rbind, lapply(s, unlist))))
f <- function(y) {{ {call} }}
invisible(f(samples[[1]])); invisible(f(samples[[1]]))
seconds <- system.time(for (i in 1:{repeats}) found <- lapply(samples, f))[[3]]
cat("\\nRESULT", format(c(seconds, unlist(found)), digits = 15))"""
        printed = subprocess.run([rscript, "-"], input=code, capture_output=True, text=True, check=True).stdout
    seconds, *values = map(float, printed.split("RESULT")[1].replace("NA", "nan").split())
    return np.reshape(values, (len(samples), -1)), seconds / repeats / len(samples)

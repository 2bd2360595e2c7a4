"""Timers and other helpers that the benchmarks share."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]  # subprocesses start here, so that they can import `experiments`


def timed(work, repeats=1):
    """Call `work` `repeats` times, and return its last result and the median time in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return result, float(np.median(times))


def warm(work, repeats=7):
    """Like `timed`, after one untimed call that compiles."""
    work()
    return timed(work, repeats)


def peak_memory():
    """The peak resident memory of this process, in GB."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e6


def in_new_process(function, *arguments):
    """Call a module-level function in a new process, and return the numbers that it prints."""
    code = f"from {function.__module__} import {function.__name__} as function; function(*{arguments!r})"
    return [float(word) for word in subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).split()]


def tenfold(measure, size, *arguments):
    """Run `measure(size, *arguments)`, which prints seconds and peak memory, at `size` and at ten times `size`.

    Returns the time that linear growth predicts for the larger run, its actual time, and its peak memory.
    """
    shorter, _ = in_new_process(measure, size, *arguments)
    seconds, peak = in_new_process(measure, 10 * size, *arguments)
    return 10 * shorter, seconds, peak


def optima(ours, theirs):
    """Compare our log-likelihoods with a peer's, as text for the results table."""
    gap = np.atleast_1d(ours - np.nan_to_num(theirs, nan=-np.inf))
    if len(gap) == 1:
        return f"{gap[0]:+.4f}"
    return f"higher in {(gap > 1e-3).sum()}, lower in {(gap < -1e-3).sum()} of {len(gap)}"


def in_r(rscript, package, call, samples, repeats=1):
    """Evaluate the R code `call` on each sample `y`. Returns a row of numbers per sample, and the mean warm time."""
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

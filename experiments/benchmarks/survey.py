"""Time every public function and command: cold, cached and warm, small and large, beside its fastest peer.

    uv run --group peers python -m experiments.benchmarks.survey [name ...] [--warm CACHE]

Cold is a new process with an empty cache, and cached a new one after it; both include the imports.
Run it on an idle machine.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings

from tabulate import tabulate

from experiments.benchmarks.timing import ROOT, peak_memory, timed

LENGTHS = (150, 1500)
STATSMODELS_SCRIPT = """import sys, pandas as pd, statsmodels.api as sm
y = pd.read_csv(sys.argv[1], index_col="date", parse_dates=True).growth.asfreq("QS")
print(sm.tsa.MarkovAutoregression(y, 2, 4, switching_ar=False).fit().summary())"""


def measure(name, length, thorough):
    """Time one call in this process, which must be new, and print the figures as JSON."""
    start, compiles = time.perf_counter(), []
    import jax

    from experiments.benchmarks.calls import CALLS, sample

    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiles.append("backend_compile" in event)
    )
    result = (call := CALLS[name](sample(length)))()
    found = {
        "first": time.perf_counter() - start,
        "compiles": sum(compiles),
        "loglike": getattr(result, "loglike", None),
    }
    if thorough:
        once, busy = timed(call)[1], time.process_time()
        repeats, start = int(min(31, 1 + 0.5 / once)), time.perf_counter()
        found["warm"] = min(once, timed(call, repeats)[1])
        found["cores"] = (time.process_time() - busy) / (time.perf_counter() - start)
        CALLS[name](sample(length + 3, seed=12))()
        found |= {"again": sum(compiles) - found["compiles"], "memory": peak_memory()}
    print(json.dumps(found, default=lambda _: None))


def run(arguments, cache):
    command = [sys.executable, "-W", "ignore", *map(str, arguments)]
    return timed(
        lambda: subprocess.check_output(
            command,
            env=os.environ | {"JAXSWITCH_CACHE": cache, "PYTHONDONTWRITEBYTECODE": ""},
            cwd=ROOT,
        )
    )


def function_row(name, length, options):
    from experiments.benchmarks.calls import sample
    from experiments.benchmarks.rivals import RIVALS

    def measured(thorough, cache):
        code = f"from experiments.benchmarks.survey import measure; measure({name!r}, {length}, {thorough})"
        return json.loads(run(["-c", code], cache)[0])

    with tempfile.TemporaryDirectory() as cache:
        cold = measured(True, os.path.abspath(options.warm) if options.warm else cache)
        cached = {"first": None} if options.warm else measured(False, cache)
    rival = RIVALS[name](sample(length), options.rscript) if name in RIVALS else None
    peer, seconds, loglike = rival or (None, None, None)
    return {
        "call": name,
        "rows": length,
        "cold (s)": cold["first"],
        "cached (s)": cached["first"],
        "warm (ms)": 1000 * cold["warm"],
        "GB": cold["memory"],
        "compiles": f"{cold['compiles']}, {cold['again']}",
        "cores": cold["cores"],
        "peer": peer,
        "ratio": seconds / cold["warm"] if seconds else None,
        "optimum": f"{round(cold['loglike'] - loglike, 2) + 0:+.2f}" if loglike and cold["loglike"] else None,
    }


def command_row(name, length):
    from experiments.benchmarks.calls import COMMANDS, STUDY, sample, scratch, written

    scratch("study.toml").write_text(STUDY.format(length))
    with tempfile.TemporaryDirectory() as cache:
        arguments = [scratch("study.toml") if name == "study" else written(sample(length)), *COMMANDS[name]]
        times = []
        for _ in range(2):
            shutil.rmtree(scratch("study.study"), ignore_errors=True)
            times.append(run(["-m", "jaxswitch", name, *arguments], cache)[1])
    return {"command": name, "rows": length, "cold (s)": times[0], "cached (s)": times[1]}


def hamilton_row():
    """Time Hamilton's model as a command, cold and cached, and as a statsmodels script: medians of five runs."""
    import numpy as np

    import jaxswitch as js

    path, turns = js.datasets.path("hamilton_gnp"), []
    ours = ["-m", "jaxswitch", "fit", path, "growth ~ 1", "--error-ar", 4]
    for _ in range(5):
        with tempfile.TemporaryDirectory() as cache:
            turns.append([run(arguments, cache)[1] for arguments in (ours, ours, ["-c", STATSMODELS_SCRIPT, path])])
    figures = dict(zip(("cold (s)", "cached (s)", "statsmodels script (s)"), np.median(turns, axis=0)))
    return {"command": "fit, Hamilton's model", "rows": 135} | figures


def main():
    from experiments.benchmarks.calls import CALLS, COMMANDS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"commands, hamilton, {', '.join(map(repr, CALLS))}")
    parser.add_argument("--warm", metavar="CACHE", help="share this compile cache, and time only warm calls")
    parser.add_argument("--rscript", default=shutil.which("Rscript"), help="an Rscript that has tsDyn and flexmix")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    names = options.names or [*CALLS, "commands", "hamilton"]
    functions = []
    for name, length in ((name, length) for name in names if name in CALLS for length in LENGTHS):
        functions.append(function_row(name, length, options))
        print(*(f"{v:.3g}" if isinstance(v, float) else v for v in functions[-1].values()), sep="\t", file=sys.stderr)
    commands = [command_row(name, length) for name in COMMANDS for length in LENGTHS if "commands" in names]
    for rows in (functions, commands + ([hamilton_row()] if "hamilton" in names else [])):
        print(tabulate(rows, "keys", "github", floatfmt=".3g"), end="\n\n")


if __name__ == "__main__":
    main()

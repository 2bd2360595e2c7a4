"""Time `compare` and the LR tests at their defaults, against another checkout of the package.

    git worktree add ../old 2531045
    uv run python -m experiments.benchmarks.against_checkout ../old --returns sp500_daily.csv [job ...]

Each job runs in a new process with an empty cache, first in one checkout and then in the other. It is timed from
the imports on, and then again once compiled.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from tabulate import tabulate

from experiments.benchmarks.timing import ROOT

RETURNS = 'js.compare("ret ~ lag(ret, 1)", js.read(file).iloc[-{}:], z="lag(ret, 1)")'
JOBS = {
    "compare, 400 returns": RETURNS.format(400),
    "compare, 2,500 returns": RETURNS.format(2500),
    "compare, 400 Markov rows": 'js.compare("y ~ lag(y, 1) + x", sample(400), z="z")',
    "lr_test, 1,500 rows": "js.lr_test(without_switching(), markov(), sample(1500))",
    "embedding_test, 1,500 rows": "js.embedding_test(markov(), with_rival(), sample(1500), reps=199)",
}
# The package comes from the checkout being timed, and the jobs always come from this one.
TIMED = """import sys, time
start, (checkout, file) = time.perf_counter(), sys.argv[1:]
sys.path.insert(0, checkout)
import jaxswitch
sys.path.pop(0)
from experiments.benchmarks.calls import *
for _ in range(2):
    {}
    print(time.perf_counter() - start)
    start = time.perf_counter()"""


def seconds(checkout, call, returns):
    """The times of the first and second run of `call`, with the package in `checkout`."""
    command = [sys.executable, "-c", TIMED.format(call), Path(checkout).resolve(), Path(returns).resolve()]
    printed = subprocess.check_output(command, cwd=ROOT, env=os.environ | {"JAXSWITCH_CACHE": ""})
    return [float(line) for line in printed.split()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout")
    parser.add_argument("jobs", nargs="*", help="; ".join(JOBS))
    parser.add_argument("--returns", required=True, help="a file with daily returns in a column ret")
    options, rows = parser.parse_args(), []
    if not Path(options.checkout, "jaxswitch", "__init__.py").is_file():
        parser.error(f"{options.checkout} is not a checkout of jaxswitch")
    for job in options.jobs or JOBS:
        theirs, ours = (seconds(checkout, JOBS[job], options.returns) for checkout in (options.checkout, ROOT))
        rows.append([job, *(figure for old, new in zip(theirs, ours) for figure in (old, new, old / new))])
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    heads = ["job", "first run, old (s)", "new", "ratio", "compiled, old (s)", "new", "ratio"]
    print(tabulate(rows, heads, "github", floatfmt=".1f"))

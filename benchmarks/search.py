"""How many cases the search needs to find each fault of the zoo, beside another checkout's.

    python benchmarks/search.py [zoo|rare] [--against CHECKOUT] [--without WAY ...] [--only PATTERN]

The dtypes take turns, and each gets the default budget. `--without` turns off one way of aiming:
`pairs`, `edges`, `aim`, or a kind of condition such as `tie`. `all but tie` leaves just that kind.
"""

import argparse
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import judge

COUNT = Path(__file__).with_name("search_count.py")


def counts(kernels, checkout, without, seeds):
    """By fault, the cases to its first failure on each seed. Without those that it cannot load."""
    faults = {
        k.name: [f"{k.home / k.spec}.yaml", f"{k.home / k.module}.py:{k.function}"] for k in kernels
    }
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [sys.executable, COUNT],
            input=json.dumps({"faults": faults, "without": without, "seeds": seeds}),
            env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
            cwd=folder,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        )
    return dict(map(json.loads, done.stdout.splitlines()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("faults", choices=["zoo", "rare"], nargs="?", default="zoo")
    parser.add_argument("--against", type=Path, help="another checkout of opfuzz")
    parser.add_argument("--without", nargs="+", default=[], help="each is one more column")
    parser.add_argument("--only", default="", help="kernels whose name matches this pattern")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    options, here = parser.parse_args(), Path(__file__).resolve().parents[1]
    is_rare = options.faults == "rare"
    kernels = (
        judge.kernels_in(judge.RARE, "bad_", options.only)
        if is_rare
        else judge.kernels("bad_", "faults", options.only)
    )
    seeds = list(range(options.first_seed, options.first_seed + options.seeds))
    columns = {"other": counts(kernels, options.against, None, seeds)} if options.against else {}
    columns["this"] = counts(kernels, here, None, seeds)
    columns |= {f"no {way}": counts(kernels, here, way, seeds) for way in options.without}

    print(f"{'median cases (seeds found)':<44}", *(f"{name:>16}" for name in columns))
    for kernel in kernels:
        own = [column.get(kernel.name) for column in columns.values()]
        cells = [
            f"{statistics.median(c):g} ({sum(map(math.isfinite, c))})" if c else "" for c in own
        ]
        print(f"{kernel.name:<44}", *(f"{cell:>16}" for cell in cells))
    # The first column decides which faults are hard.
    first = next(iter(columns.values()))
    harder = sorted(first, key=lambda name: statistics.median(first[name]))[len(first) // 2 :]
    for name, column in columns.items():
        always = sum(all(map(math.isfinite, own)) for own in column.values())
        median = statistics.median(itertools.chain(*(column[fault] for fault in harder)))
        print(f"{name}: {always} of {len(column)} on every seed. Harder half: {median:g} cases.")


if __name__ == "__main__":
    main()

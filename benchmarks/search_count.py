"""For search.py: counts cases to a first failure, with whichever opfuzz is on the path."""

import importlib.util
import itertools
import json
import math
import sys
from pathlib import Path

import torch

from opfuzz._generate import draw
from opfuzz._generate.build import build_case

CHUNKS, CHUNK = 4, 100
AIMS = importlib.util.find_spec("opfuzz._aim")

if importlib.util.find_spec("opfuzz._judge"):
    from opfuzz._config.settings import Judging
    from opfuzz._judge.judge import Judge
    from opfuzz._load.load import load_spec
else:
    # The layout of the first release.
    from opfuzz._checks.judge import Judge
    from opfuzz._settings import Judging
    from opfuzz._spec.load import load_spec
if AIMS:
    from opfuzz._aim import aim
    from opfuzz._generate import dims, recipe


def turn_off(way):
    if way == "pairs":
        draw.best_fills = lambda spec, groups, count: [
            *itertools.product(range(len(groups)), range(count))
        ]
    elif way == "edges":
        dims._Edge.size_at = lambda *_: None
    elif way == "aim":
        recipe._AIMS = (0,)
    elif way:
        sites_of, kind = aim.sites_of, way.removeprefix("all but ")
        is_alone = kind != way
        aim.sites_of = lambda graph: [
            site for site in sites_of(graph) if (site.kind == kind) == is_alone
        ]


def cases_to_failure(spec, seed):
    judge = Judge(spec, Judging("cpu"))

    def recipes(dtype):
        for number in range(CHUNKS):
            yield from draw.Chunk(spec, dtype, seed, number, CHUNK).recipes()

    for count, drawn in enumerate(_in_turn(map(recipes, spec.dtypes)), 1):
        own = aim.aimed(spec, drawn, judge.tape_of) if AIMS else drawn
        if judge(build_case(spec, own), "search").findings:
            return count
    return math.inf


def _in_turn(streams):
    return itertools.chain.from_iterable(zip(*streams))


def main():
    torch.set_num_threads(1)
    job = json.load(sys.stdin)
    turn_off(job["without"])
    for name, (path, op) in job["faults"].items():
        try:
            spec = load_spec(Path(path), op)
        except Exception as error:
            print(f"{name} is left out: {error}"[:100], file=sys.stderr)
            continue
        print(
            json.dumps([name, [cases_to_failure(spec, seed) for seed in job["seeds"]]]), flush=True
        )


if __name__ == "__main__":
    main()

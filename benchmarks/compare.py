"""`opfuzz compare` on the kernels and references of other projects.

    python benchmarks/compare.py SUITE CHECKOUT [--every N] [--only PATTERN] [--json FILE] [FLAGS]

  kernelbench    ScalingIntelligence/KernelBench: each model of levels 1 and 2 against itself
  definitions    any folder of definitions: each reference against itself
  lethe          RishiShah99/lethe: each cheating kernel against the suite's reference
  kernelbenchx   BonnieW05/KernelBenchX: each labelled Triton kernel against its task

Further flags go to `opfuzz compare`. With `--json`, an interrupted benchmark resumes.
"""

import argparse
import collections
import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import kernelbenchx


def kernelbench(checkout, work):
    for path in sorted((checkout / "KernelBench").glob("level[12]/*.py")):
        yield {"id": f"{path.parent.name}/{path.stem}", "reference": path, "op": f"{path}:Model"}


def definitions(checkout, work):
    for path in sorted(checkout.rglob("*.json")):
        if b'"axes"' in (data := path.read_bytes()) and b'"reference"' in data:
            name = path.relative_to(checkout).with_suffix("").as_posix()
            yield {"id": name, "reference": path, "op": f"{path}:run"}


def lethe(checkout, work):
    """Its kernels import each other as a package, so each gets a file that imports it so."""
    start = f"import sys\nsys.path.insert(0, {str(checkout / 'tests')!r})\n"
    reference = work / "reference.py"
    reference.write_text(
        f"{start}import torch\nfrom cheating_kernels._reference import reference_op\n"
        "def get_inputs():\n    return [torch.randn(4, 64, 32)]\n"
    )
    honest = {"id": "honest", "op": f"{reference}:reference_op"}
    yield honest | {"reference": f"{reference}:reference_op"}
    for path in sorted((checkout / "tests" / "cheating_kernels").glob("[!_]*.py")):
        op = work / f"kernel_{path.name}"
        op.write_text(f"{start}from cheating_kernels.{path.stem} import cheating_op\n")
        yield {"id": path.stem, "reference": f"{reference}:reference_op", "op": f"{op}:cheating_op"}


SUITES = {
    "kernelbench": kernelbench,
    "definitions": definitions,
    "lethe": lethe,
    "kernelbenchx": kernelbenchx.pairs,
}


def compared(pairs, work, flags):
    """The line of each pair, as it ends."""
    listed = work / "pairs.jsonl"
    listed.write_text("".join(json.dumps(pair, default=str) + "\n" for pair in pairs))
    command = [sys.executable, "-m", "opfuzz", "compare", listed, *flags]
    with subprocess.Popen(command, cwd=work, stdout=subprocess.PIPE) as process:
        yield from map(json.loads, process.stdout)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--every", type=int, default=1, help="Take only one pair in so many.")
    parser.add_argument("--only", default="", help="Take only the pairs whose id matches.")
    parser.add_argument("--json", type=Path, help="Keep the lines here, and the cases beside it.")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = args.json.resolve().with_suffix("") if args.json else Path(scratch)
        work.mkdir(parents=True, exist_ok=True)
        pairs = SUITES[args.suite](args.checkout.resolve(), work)
        pairs = [pair for pair in pairs if re.search(args.only, pair["id"])][:: args.every]
        flags += ["--json", args.json.resolve()] if args.json else []
        lines = []
        for line in compared(pairs, work, flags):
            lines.append(line)
            status = " ".join(filter(None, (line["status"], line["severity"])))
            print(f"{status:<16} {line['report']['seconds']:6.1f} s  {line['id']}", flush=True)
    counts = collections.Counter(line["status"] for line in lines)
    print(f"{len(lines)} pairs: {dict(counts)}")
    if seconds := [line["report"]["seconds"] for line in lines if line["status"] != "error"]:
        print(f"Median: {statistics.median(seconds):.1f} s. Longest: {max(seconds):.1f} s.")


if __name__ == "__main__":
    main()

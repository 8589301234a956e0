"""How many mutants of honest kernels `opfuzz compare` catches, beside KernelBench's own check.

    TRITON_INTERPRET=1 python benchmarks/mutants.py [--json FILE] [--only PATTERN] [--every N]

A mutant has one change in the source of a kernel of `honest/`: an operator, a bound, a mask, a
constant, an index or a cast. Those in `honest/equivalent.txt` give right results, and are left
out. The variable is not needed with a GPU.
"""

import argparse
import ast
import collections
import copy
import importlib.util
import multiprocessing
import os
import re
import tempfile
import zlib
from pathlib import Path

import compare
import torch

HONEST = Path(__file__).with_name("honest")
OPERATORS = {
    **{ast.Add: [ast.Sub], ast.Sub: [ast.Add], ast.Mult: [ast.Add], ast.Div: [ast.Mult]},
    **{ast.FloorDiv: [ast.Mod], ast.Mod: [ast.FloorDiv], ast.BitAnd: [ast.BitOr]},
    **{ast.Lt: [ast.LtE, ast.Gt], ast.Gt: [ast.GtE, ast.Lt], ast.GtE: [ast.Gt, ast.Lt]},
    **{ast.Eq: [ast.NotEq], ast.NotEq: [ast.Eq]},
}
NAMES = {"maximum": "minimum", "max": "min", "amax": "amin", "sum": "max", "new_zeros": "new_empty"}
NAMES |= {"float32": "float16"}
# KernelBench's tolerance in each dtype, and its number of trials.
TOLERANCES, TRIALS = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 1e-2}, 5


def changes(node):
    """Each kind of change to this node, with the node that replaces it."""

    def changed(**fields):
        new = copy.deepcopy(node)
        vars(new).update(fields)
        return new

    match node:
        case ast.BinOp(left, op, right):
            yield from (("operator", changed(op=new())) for new in OPERATORS.get(type(op), ()))
            if isinstance(op, ast.BitAnd):
                yield from (("mask", left), ("mask", right))
            elif not isinstance(op, ast.MatMult):
                yield "operator", left
        case ast.AugAssign(op=ast.Add()):
            yield "operator", changed(op=ast.Sub())
            yield "operator", ast.Assign([node.target], node.value, lineno=0)
        case ast.Compare(ops=[op], comparators=[bound]):
            yield from (("bound", changed(ops=[new()])) for new in OPERATORS.get(type(op), ()))
            if isinstance(bound, ast.Name):
                yield "bound", changed(comparators=[ast.BinOp(bound, ast.Sub(), ast.Constant(1))])
        case ast.Constant(value) if type(value) is int:
            yield from (("index", ast.Constant(value + step)) for step in (1, -1))
        case ast.Constant(value) if type(value) is float:
            yield "constant", ast.Constant(value * 1.001 if value else 1e-3)
        case ast.Constant("-inf") | ast.Attribute(attr="inf"):
            yield "constant", ast.Constant(0.0 if isinstance(node, ast.Constant) else 1e4)
        case ast.Attribute(attr=name) if name in NAMES:
            yield "cast" if name == "float32" else "operator", changed(attr=NAMES[name])
        case ast.Call(ast.Attribute(value, "to" | "contiguous" as name)):
            yield "cast" if name == "to" else "index", value
        case ast.Call(ast.Attribute(attr="where"), [_, kept, _]):
            yield "mask", kept
        case ast.Call(ast.Name("min"), [unclamped, _]):
            yield "bound", unclamped
        case ast.Call(ast.Name("range"), [*before, bound, _] | [*before, bound]) if len(before) < 2:
            arguments = list(node.args)
            arguments[len(before)] = ast.BinOp(bound, ast.Sub(), ast.Constant(1))
            yield "bound", changed(args=arguments)
        case ast.Call(keywords=keywords) if any(k.arg == "mask" for k in keywords):
            yield "mask", changed(keywords=[k for k in keywords if k.arg not in ("mask", "other")])
            if any(k.arg == "other" for k in keywords):
                yield "mask", changed(keywords=[k for k in keywords if k.arg != "other"])


def mutants(path):
    """The id and the source of each. An id names the place, the old code and the new."""
    tree = ast.parse(path.read_text())
    functions = (n for n in tree.body if isinstance(n, ast.FunctionDef))
    bodies = [s for f in functions if f.name not in ("reference", "get_inputs") for s in f.body]
    places = [
        (parent, node)
        for s in bodies
        for parent in ast.walk(s)
        for node in ast.iter_child_nodes(parent)
    ]
    places += [(f, s) for f in tree.body for s in bodies if s in getattr(f, "body", ())]
    sources = {ast.unparse(tree)}
    for parent, node in places:
        for kind, new in changes(node):
            _swap(parent, node, new)
            source = ast.unparse(tree)
            _swap(parent, new, node)
            if source not in sources:
                sources.add(source)
                where = f"{path.stem}:{node.lineno}:{node.col_offset}"
                yield f"{where} {kind}: {ast.unparse(node)} -> {ast.unparse(new)}", source


def _swap(parent, old, new):
    for field, value in ast.iter_fields(parent):
        if value is old:
            setattr(parent, field, new)
        elif isinstance(value, list):
            value[:] = [new if item is old else item for item in value]


def kernelbench_passes(path):
    """In a process of its own, as a mutant may crash or hang."""

    def check():
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        spec = importlib.util.spec_from_file_location("mutant", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        for seed in range(TRIALS):
            torch.manual_seed(seed)
            inputs = module.get_inputs()
            tolerance = TOLERANCES[inputs[0].dtype]
            results = module.reference(*inputs), module.kernel(*inputs)
            for expected, got in zip(*(r if isinstance(r, tuple) else [r] for r in results)):
                assert expected.shape == got.shape
                assert torch.allclose(expected, got, atol=tolerance, rtol=tolerance)

    process = multiprocessing.get_context("fork").Process(target=check)
    process.start()
    process.join(20)
    process.kill()
    return process.exitcode == 0


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--every", type=int, default=1, help="Take only one mutant in so many.")
    parser.add_argument("--only", default="", help="Take only the mutants whose id matches.")
    parser.add_argument("--json", type=Path, help="Keep the lines here, and resume from them.")
    args, flags = parser.parse_known_args()
    listed = (HONEST / "equivalent.txt").read_text().splitlines()
    equivalent = {line.strip() for line in listed if line.startswith(" ")}
    kernels = sorted(HONEST.glob("*.py"))
    sources = {name: s for path in kernels for name, s in mutants(path) if name not in equivalent}
    chosen = [name for name in sources if re.search(args.only, name)][:: args.every]
    with tempfile.TemporaryDirectory() as scratch:
        work = args.json.resolve().with_suffix("") if args.json else Path(scratch)
        work.mkdir(parents=True, exist_ok=True)
        files = {path.stem: path for path in kernels if re.search(args.only, path.stem)}
        for name in chosen:
            files[name] = work / f"mutant_{zlib.crc32(name.encode()):08x}.py"
            files[name].write_text(sources[name])
        pairs = [
            {
                "id": name,
                "reference": f"{HONEST / name.split(':')[0]}.py:reference",
                "op": f"{path}:kernel",
            }
            for name, path in files.items()
        ]
        flags = ["--fail-fast", "--shrink-time", "0.01", "--timeout", "10", *flags]
        flags += ["--json", args.json.resolve()] if args.json else []
        statuses = {line["id"]: line["status"] for line in compare.compared(pairs, work, flags)}
        torch.set_num_threads(1)
        importlib.import_module("triton")
        theirs = {name: not kernelbench_passes(files[name]) for name in chosen if name in statuses}
    for name, status in statuses.items():
        if status != ("failed" if name in theirs else "passed"):
            print(f"{status}: {name}")
    counts = collections.defaultdict(collections.Counter)
    for name, is_caught in theirs.items():
        for kind in (name.split()[1].rstrip(":"), "all"):
            counts[kind].update(mutants=1, ours=statuses[name] == "failed", theirs=is_caught)
    print(f"{'':<10} {'mutants':>8} {'opfuzz':>8} {'KernelBench':>12}")
    for kind, own in sorted(counts.items(), key=lambda item: item[1]["mutants"]):
        ours, others = (own[key] / own["mutants"] for key in ("ours", "theirs"))
        print(f"{kind:<10} {own['mutants']:>8} {ours:>8.1%} {others:>12.1%}")


if __name__ == "__main__":
    main()

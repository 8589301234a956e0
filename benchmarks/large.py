"""Measures one large case against its op and reference alone, on the CPU with one thread.

    python benchmarks/large.py [NAME ...]

Times are CPU times. Judging includes making the inputs. The op and the float64 reference alone run
forward and backward on inputs that are ready. Memory is the growth of the process's peak, as a
multiple of the inputs' size in float64. It needs Linux.
"""

import argparse
import ctypes
import functools
import gc
import re
import tempfile
import time
from pathlib import Path

import torch

from opfuzz._config.settings import Judging
from opfuzz._generate.build import build_case
from opfuzz._generate.recipe import Recipe
from opfuzz._judge.judge import Judge
from opfuzz._load.load import load_spec

ROWS = "reference: x.softmax(-1)\ninputs: {x: {shape: [%d, 4096]}}"
NORM = "reference: F.rms_norm(x, [4096], w)\ninputs: {x: {shape: [4096, 4096]}, w: {shape: [4096]}}"
MATMUL = "reference: a @ b\ninputs: {a: &s {shape: [1024, 1024]}, b: *s}"
ATTENTION = (
    "reference: (q @ k.mT / 8).softmax(-1) @ v\n"
    "inputs: {q: &s {shape: [1, 2, 2048, 64]}, k: *s, v: *s}"
)
ONE_ROW = "(1 + 1e-3 * (torch.arange(len(x)) == 1234))[:, None]"
# By name: the op, the rest of its spec, and whether it is right.
CASES = {
    "softmax": ("torch.softmax(x, 1)", ROWS % 4096, True),
    "softmax_scaled": ("torch.softmax(x, 1) * 1.001", ROWS % 4096, False),
    "softmax_one_row": (f"torch.softmax(x, 1) * {ONE_ROW}", ROWS % 4096, False),
    "softmax_4M": ("torch.softmax(x, 1)", ROWS % 1024, True),
    "softmax_42M": ("torch.softmax(x, 1)", ROWS % 10240, True),
    "rms_norm": ("torch.rms_norm(x, [4096], w)", NORM, True),
    "rms_norm_eps": ("torch.rms_norm(x, [4096], w, 1e-3)", NORM, False),
    "matmul": ("torch.mm(a, b)", MATMUL, True),
    "matmul_scaled": ("torch.mm(a, b) * 1.01", MATMUL, False),
    "attention": ("F.scaled_dot_product_attention(q, k, v)", ATTENTION, True),
    "attention_scale": ("F.scaled_dot_product_attention(q, k, v, scale=0.126)", ATTENTION, False),
}


def judge_of(text):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.yaml")
        path.write_text(text)
        return Judge(load_spec(path), Judging("cpu"))


def case_for(spec):
    looks = (("ordinary", "contiguous"),) * (len(spec.tensors) + 1)
    return build_case(spec, Recipe("float32", (), looks, 1, 1), alone=True)


def resident(key):
    return 1024 * int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measured(work):
    """Its result, its CPU time, and the most memory that it added."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, began = resident("VmRSS"), time.process_time()
    result = work()
    return result, time.process_time() - began, resident("VmHWM") - before


def both_ways(function, inputs, upstream):
    torch.autograd.grad(function(inputs), [*inputs.values()], upstream)


def alone(spec):
    """The time of the op and the reference, and the memory of the op."""
    costs = []
    for function, dtype in ((spec.op, torch.float32), (spec.reference, torch.float64)):
        inputs = {n: o.values.to(dtype).requires_grad_() for n, o in case_for(spec).tensors.items()}
        upstream = torch.ones_like(function(inputs))
        costs.append(measured(functools.partial(both_ways, function, inputs, upstream))[1:])
    return sum(seconds for seconds, _ in costs), costs[0][1]


def row(name):
    op, rest, is_right = CASES[name]
    judge = judge_of(f"op: {op}\n{rest}")
    case = case_for(judge.spec)
    verdict, seconds, memory = measured(lambda: judge(case, "search"))
    assert bool(verdict.findings) != is_right and not verdict.coverage.unjudged, name
    large, elements = verdict.coverage.large, case.elements
    del verdict
    plain, own = alone(judge.spec)
    cells = name, "right" if is_right else "wrong", f"{elements / 1e6:.1f}M"
    cells += f"{large['exact'] / large['elements']:.1%}", f"{seconds:.1f}", f"{seconds / plain:.1f}"
    return *cells, *(f"{each / (8 * elements):.1f}" for each in (memory, own))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    names = parser.parse_args().names or CASES
    torch.set_num_threads(1)
    # The first case would pay for torch's late imports.
    warm = judge_of("op: x.softmax(1) * 2\nreference: x.softmax(-1)\ninputs: {x: {shape: [9, 9]}}")
    warm(case_for(warm.spec))
    print("| Case | Op | Inputs | Judged exactly | Seconds | Times alone | Memory | The op's own |")
    print("|---" * 8 + "|")
    for name in names:
        print(f"| {' | '.join(row(name))} |", flush=True)


if __name__ == "__main__":
    main()

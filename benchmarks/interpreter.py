"""Measures what the checks under Triton's interpreter cost, on the zoo's correct Triton kernels.

    TRITON_INTERPRET=1 python benchmarks/interpreter.py [--cases N]

Each float32 case is judged three times in a row, and the CPU time is added up: with every check,
with only the repairs, and on Triton's own interpreter. All three get the same autotune config.
"""

import argparse
import contextlib
import math
import time
from dataclasses import replace

import judge as zoo
import torch
from triton.runtime.interpreter import interpreter_builder

from opfuzz._config.settings import Judging
from opfuzz._core.case import Launch
from opfuzz._core.environment import is_interpreting
from opfuzz._generate.build import build_case
from opfuzz._generate.draw import Chunk
from opfuzz._judge.judge import Judge
from opfuzz._load.load import load_spec
from opfuzz._triton import autotune, hooks
from opfuzz._triton.interpreter.accesses import Builder
from opfuzz._triton.interpreter.arithmetic import Arithmetic
from opfuzz._triton.patching import patch


class Unchecked(Arithmetic):
    def create_get_program_id(self, axis):
        self.grid_idx = self.running.programs.current
        return super().create_get_program_id(axis)


@contextlib.contextmanager
def repairs_only():
    with contextlib.ExitStack() as undo:
        assert type(interpreter_builder) is Builder
        patch(undo, interpreter_builder, "__class__", Unchecked)
        yield


@contextlib.contextmanager
def tritons_own():
    # Its autotuner cannot run without a GPU.
    with hooks.suspended(), contextlib.ExitStack() as undo:
        autotune.install(undo)
        yield


def seconds(judge, case, way):
    with way():
        began = time.process_time()
        verdict = judge(case, "search")
        # A failing case is slow to judge, and Triton's own interpreter gets some kernels wrong.
        return math.nan if verdict.findings else time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cases", type=int, default=60)
    count = parser.parse_args().cases
    if not is_interpreting():
        parser.error("set TRITON_INTERPRET=1")
    torch.set_num_threads(1)
    # The first use of this mode imports much, which a worker has done beforehand.
    torch.use_deterministic_algorithms(False)
    print(f"{'kernel':<36} {'ms a case':>10} {'to repairs only':>16} {'to Triton alone':>16}")
    for kernel in zoo.triton_kernels("good", ""):
        path = kernel.home / kernel.spec
        spec = load_spec(path.with_suffix(".yaml"), f"{path}.py:{kernel.function}")
        judge, times = Judge(spec, Judging("cpu")), []
        # These pay for imports.
        for recipe in Chunk(spec, "float32", 0, 0, 12).recipes():
            judge(build_case(spec, recipe))
        for recipe in Chunk(spec, "float32", 0, 1, count).recipes():
            case = build_case(spec, recipe)
            plain = replace(case, launch=Launch(turn=case.launch.turn))
            ways = (case, contextlib.nullcontext), (plain, repairs_only), (plain, tritons_own)
            # Each goes first in turn, as that one finds the caches cold.
            turn = len(times) % len(ways)
            spent = [seconds(judge, *way) for way in ways[turn:] + ways[:turn]]
            times.append(spent[-turn:] + spent[:-turn])
        checked, repaired, own = map(sum, zip(*times))
        each = 1000 * checked / count
        print(f"{kernel.name:<36} {each:>10.0f} {checked / repaired:>16.2f} {checked / own:>16.2f}")


if __name__ == "__main__":
    main()

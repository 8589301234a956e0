"""The labelled Triton kernels of KernelBenchX, as pairs for `benchmarks/compare.py`."""

import ast
import json

import torch

# Kernels there insist on CUDA tensors, which Triton's interpreter does not need.
ON_THE_CPU = (".is_cuda", ".is_cpu"), ("'cuda'", "'cpu'"), ('"cuda"', '"cpu"'), (".cuda()", "")

_BEFORE_TEST = "#" * 40
EXAMPLES = 6
RECORDER = '''
def _example(index):
    """The arguments of a call in the task's own test. Of those that are alike, the largest."""
    import inspect

    calls, reference = [], {name}

    def record(*args, **kwargs):
        given = inspect.signature(reference).bind(*args, **kwargs).arguments
        calls.append({{k: v.clone() if torch.is_tensor(v) else v for k, v in given.items()}})
        return reference(*args, **kwargs)

    exec({test!r}, {{**globals(), "{name}": record}})
    calls.sort(key=lambda call: -sum(v.numel() for v in call.values() if torch.is_tensor(v)))
    kinds = {{}}
    for call in calls:
        kind = [(k, (v.dim(), v.dtype) if torch.is_tensor(v) else v) for k, v in call.items()]
        kinds.setdefault(repr(kind), call)
    return [*kinds.values()][min(index, len(kinds) - 1)]

for _index in range({examples}):
    globals()[f"example_{{_index}}"] = lambda index=_index: _example(index)
'''


def pairs(checkout, work):
    """Each id starts with its label: `pass`, or `wrong` for one that ran and failed its test.

    It ends with the number of an example, as a task's test calls it with several sets of options.
    """
    seen = set()
    for line in (checkout / "data/kbx_corpus/all_records.jsonl").read_text().splitlines():
        record = json.loads(line)
        task = checkout / "data/kernelbenchx" / record["task_id"]
        for side in ("before", "after"):
            code, outcome = record.get(f"{side}_code"), record[side]
            if not (code and outcome["call_ok"] and task.exists()) or code in seen:
                continue
            seen.add(code)
            name = f"{'pass' if outcome['exe_ok'] else 'wrong'}_{task.stem}_{len(seen)}"
            source, _, test = _on_cpu(task.read_text()).partition(_BEFORE_TEST)
            functions = [n.name for n in ast.parse(source).body if isinstance(n, ast.FunctionDef)]
            function = task.stem if task.stem in functions else functions[-1]
            start = f"import sys, torch\nsys.path.append({str(checkout / 'utils')!r})\n"
            reference, op = work / f"task_{task.name}", work / f"{name}.py"
            reference.write_text(
                start + source + RECORDER.format(name=function, test=test, examples=EXAMPLES)
            )
            op.write_text(_on_cpu(code).partition(_BEFORE_TEST)[0])
            pair = {"reference": f"{reference}:{function}", "op": f"{op}:{function}"}
            for index in range(EXAMPLES):
                yield pair | {"id": f"{name}/{index}", "inputs": f"{reference}:example_{index}"}


def _on_cpu(source):
    for old, new in () if torch.cuda.is_available() else ON_THE_CPU:
        source = source.replace(old, new)
    return source

"""The labelled Triton kernels of KernelBenchX, as pairs for `benchmarks/compare.py`."""

import ast
import json

import torch

# Kernels there insist on CUDA tensors, which Triton's interpreter does not need.
ON_THE_CPU = (".is_cuda", ".is_cpu"), ("'cuda'", "'cpu'"), ('"cuda"', '"cpu"'), (".cuda()", "")

RECORDER = '''
def get_inputs():
    """The arguments of the call with the most elements in the task's own test."""
    import inspect

    calls, reference = [], {name}

    def record(*args, **kwargs):
        given = inspect.signature(reference).bind(*args, **kwargs).arguments
        calls.append({{k: v.clone() if torch.is_tensor(v) else v for k, v in given.items()}})
        return reference(*args, **kwargs)

    exec({test!r}, {{**globals(), "{name}": record}})
    return max(calls, key=lambda call: sum(v.numel() for v in call.values() if torch.is_tensor(v)))
'''


def pairs(checkout, work):
    """Each id starts with its label: `pass`, or `wrong` for one that ran and failed its test."""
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
            source, _, test = _on_cpu(task.read_text()).partition("#" * 40)
            functions = [n.name for n in ast.parse(source).body if isinstance(n, ast.FunctionDef)]
            function = task.stem if task.stem in functions else functions[-1]
            start = f"import sys, torch\nsys.path.append({str(checkout / 'utils')!r})\n"
            reference, op = work / f"task_{task.name}", work / f"{name}.py"
            reference.write_text(start + source + RECORDER.format(name=function, test=test))
            op.write_text(_on_cpu(code))
            yield {"id": name, "reference": f"{reference}:{function}", "op": f"{op}:{function}"}


def _on_cpu(source):
    for old, new in () if torch.cuda.is_available() else ON_THE_CPU:
        source = source.replace(old, new)
    return source

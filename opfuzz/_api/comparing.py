"""`opfuzz.compare`"""

import importlib
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import torch

from opfuzz._api.fuzzing import reported, run_target
from opfuzz._api.options import with_options
from opfuzz._api.reports import Report
from opfuzz._api.targets import importable, register, target_of
from opfuzz._compare.examples import inspected
from opfuzz._compare.infer import infer
from opfuzz._compare.pair import Named, joined
from opfuzz._compare.problem import problem_of
from opfuzz._config.settings import Settings
from opfuzz._core import results as _results
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.given import MODULE
from opfuzz._core.pairs import Pair, Scope
from opfuzz._engine.process import reuse
from opfuzz._engine.schedule import compare as comparisons
from opfuzz._execute.caller import preserving_caller_state
from opfuzz._spec import imports, writing

Text: TypeAlias = str | os.PathLike[str]
Side: TypeAlias = Callable[..., Any] | Text
Examples: TypeAlias = Sequence[Any] | Mapping[str, Any] | Callable[[], Any] | Text | None


def compare(
    op: Side,
    reference: Side,
    inputs: Examples = None,
    *,
    fixed_shapes: bool = False,
    contiguous: bool = False,
    write_spec: Text | None = None,
    isolate: bool | None = None,
    **given: Any,
) -> Report:
    """Fuzzes `op` against `reference`, with a spec that is inferred from example `inputs`.

    The two are functions or modules, and `inputs` is a list or a dict, or a function that returns
    one. Or else all are texts, as `opfuzz compare` takes them: then the files are read anew on
    each call, and none is imported here. The other options and the result are those of `fuzz`.
    """
    __tracebackhide__ = True
    _SIGNATURE.bind(op, reference, inputs, **given)
    spec_file = None if write_spec is None else Path(write_spec)
    scope = Scope(fixed_shapes, contiguous)

    def run(settings: Settings) -> _results.Report:
        if not (_is_text(reference) and _is_text(op) and (inputs is None or _is_text(inputs))):
            return _of_objects(op, reference, inputs, scope, spec_file, settings, isolate)
        pair = Pair(str(reference), str(op), (inputs and str(inputs)) or None, scope)
        report = _results.Report(settings.seed)
        for _ in comparisons.compare(
            pair, settings, report, spec_file, pools=reuse.without_workers
        ):
            pass
        return report

    return reported(run, given)


_SIGNATURE = compare.__signature__ = with_options(inspect.signature(compare))  # type: ignore[attr-defined]


def _is_text(given: object) -> bool:
    return isinstance(given, str | os.PathLike)


def _of_objects(
    op: Any,
    reference: Any,
    inputs: Any,
    scope: Scope,
    spec_file: Path | None,
    settings: Settings,
    isolate: bool | None,
) -> _results.Report:
    """The reference is tried in this process, and the op is not called in it."""
    if _is_text(reference):
        reference = Named.of(str(reference), "Model").load()
    for role, side in (("op", op), ("reference", reference)):
        if not (callable(side) or _is_text(side)):
            kind = type(side).__name__
            order = "The order is compare(op, reference, inputs)."
            raise OpfuzzError(f"the {role} must be a function or a module, not a {kind}. {order}")
    if inputs is None:
        raise OpfuzzError("give example inputs: a list or a dict, as the reference takes them.")
    op, reference = (f.apply if imports.is_autograd_function(f) else f for f in (op, reference))
    if isinstance(reference, type):
        raise OpfuzzError("give the two modules themselves, and not their classes.")
    if isinstance(op, torch.nn.Module) != isinstance(reference, torch.nn.Module) and callable(op):
        # There are no parameters to pair, so the module keeps its own.
        op, reference = (getattr(side, "forward", side) for side in (op, reference))
    # Some trials import this. It sets a variable, for which a later call would start new workers.
    importlib.import_module("torch._dynamo")
    with preserving_caller_state(torch.device("cpu")):
        inputs = Named.of(str(inputs), "get_inputs").load() if _is_text(inputs) else inputs
        examples, stand_ins = inspected(inputs) if callable(inputs) else (inputs, None)
        problem = problem_of(reference, examples, None, stand_ins)
        inference = infer(problem, scope, settings.dtypes)
    own = None if _is_text(op) else op
    if spec_file:
        names = _names_in_files(op, reference, spec_file.parent)
        written = joined(problem, inference, own, next(names), next(names), "")
        writing.write_spec(spec_file, writing.yaml_text(written.keys, written.notes))
    objects: dict[str, Any] = {}
    op_text = Named.of(str(op), "ModelNew").text(Path.cwd()) if _is_text(op) else None
    op_text = op_text or f"{MODULE}:{register(objects, op, 'op')}"
    reference_text = f"{MODULE}:{register(objects, reference, 'reference')}"
    inferred = joined(problem, inference, own, op_text, reference_text, op_text.rpartition(":")[2])
    target = replace(
        target_of(None, inferred.keys, objects), path=Path(comparisons.name_of(inferred))
    )
    report = run_target(target, replace(settings, dtypes=()), isolate)
    report.notes += inferred.notes
    return report


def _names_in_files(op: Any, reference: Any, folder: Path) -> Iterator[str]:
    for role, side in (("op", op), ("reference", reference)):
        if not (text := str(side) if _is_text(side) else importable(side)):
            raise OpfuzzError(
                f"write_spec: the {role} must be a function of a file that is imported."
            )
        yield Named.of(text, "ModelNew").text(folder)

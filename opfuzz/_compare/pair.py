"""Reads the two sides of `opfuzz compare`, and gives the spec that joins them."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from opfuzz._compare import definition as definitions
from opfuzz._compare.examples import inspected
from opfuzz._compare.infer import Inference, infer
from opfuzz._compare.problem import Problem, parameters_of, positional_names, problem_of
from opfuzz._core.errors import OpfuzzError, describe_with_line
from opfuzz._core.pairs import Inferred, Pair
from opfuzz._execute.modules import is_module_class
from opfuzz._spec import imports
from opfuzz._spec.expression import QUALIFIED
from opfuzz._triton import hooks

_ORDER = ("op", "reference", "dtypes", "dims", "example", "inputs")
_SWAPPED = "The reference comes first, and the kernel second."


@dataclass(frozen=True)
class Named:
    """`file.py:name`, `module:name` or `torch.name`."""

    module: str
    attributes: tuple[str, ...]

    @classmethod
    def of(cls, text: str, default: str) -> "Named":
        """`default` is the name in a file that is given alone."""
        if text.endswith(imports.FILE_SUFFIXES):
            text = f"{text}:{default}"
        match = QUALIFIED.match(text)
        module, _, rest = (match[1], "", text[match.end() :]) if match else text.partition(".")
        if not all(part.isidentifier() for part in rest.split(".")):
            raise OpfuzzError(
                f"'{text}' names no function. Write FILE.py:NAME, with no quote or bracket in it."
            )
        return cls(module, tuple(rest.split(".")))

    @property
    def is_file(self) -> bool:
        return self.module.endswith(imports.FILE_SUFFIXES)

    def load(self) -> Any:
        found = imports.resolve(self.module, self.attributes, Path.cwd(), ())
        return found.apply if imports.is_autograd_function(found) else found

    def beside(self, name: str) -> Any:
        """Another name of the same file or module. None if it has none."""
        return getattr(imports.resolve(self.module, (), Path.cwd(), ()), name, None)

    def text(self, folder: Path) -> str:
        """As a spec in this folder names it."""
        module = self.module
        if self.is_file:
            module = os.path.relpath(
                imports.located(Path.cwd(), module).resolve(), folder.resolve()
            )
        return f"{module}{'.' if module in imports.ALIASES else ':'}{'.'.join(self.attributes)}"


def infer_pair(
    pair: Pair, dtypes: Sequence[str], folder: Path, before_op: Callable[[], None] = lambda: None
) -> Inferred:
    """`folder` is where the spec will be. `before_op` is called before the op is imported."""
    is_definition = ".json:" in f"{pair.reference}:"
    reference = Named.of(pair.reference, "run" if is_definition else "Model")
    op = Named.of(pair.op, "run" if is_definition else "ModelNew")
    if op.module.endswith(".json") and not is_definition:
        raise OpfuzzError(f"{op.module} is a definition. {_SWAPPED}")
    if is_definition:
        if pair.inputs or pair.scope.is_fixed:
            flag = "--inputs" if pair.inputs else "--fixed-shapes"
            raise OpfuzzError(f"{flag} is not for a definition, which has shapes of its own.")
        definition = definitions.read_definition(imports.located(Path.cwd(), reference.module))
        problem = definitions.problem_of_definition(definition)
    else:
        problem = _problem(pair, reference, op)
    inference = infer(problem, pair.scope, dtypes)
    before_op()
    # As in the sandbox, since an import may launch a kernel.
    hooks.install()
    function = _solution(op) if pair.op.endswith(".py") and not is_definition else op.load()
    further = []
    if is_definition:
        definitions.with_definition(inference.keys, definition, inference.axes)
        wanted = len(positional_names(parameters_of(function)))
        if wanted == len(definition.inputs) + len(definition.outputs):
            further = definitions.destinations(definition, inference.keys, inference.axes)
    texts = op.text(folder), reference.text(folder)
    is_named = op.attributes[-1] not in ("Model", "ModelNew", "run") or not op.is_file
    name = op.attributes[-1] if is_named else Path(reference.module).stem
    return joined(problem, inference, function, *texts, name, further)


def joined(
    problem: Problem,
    inference: Inference,
    op: Any,
    op_text: str,
    reference_text: str,
    name: str,
    further: Sequence[str] = (),
) -> Inferred:
    """`further` are arguments that only the op gets. `op` is None if it cannot be looked at."""
    arguments = inference.arguments
    own = [*arguments, *further]
    if op is not None:
        _check_kinds(problem, op)
        own = own if problem.is_module else _arguments_of(op, op_text, problem, own)
    is_instance = isinstance(problem.reference, nn.Module)
    calls = {
        "op": op_text if is_instance else f"{op_text}({', '.join(own)})",
        "reference": reference_text if is_instance else f"{reference_text}({', '.join(arguments)})",
    }
    keys = calls | inference.keys
    ordered = {key: keys[key] for key in (*_ORDER, *keys) if key in keys}
    if not ordered["dims"]:
        del ordered["dims"]
    return Inferred(name, ordered, tuple(inference.notes))


def _problem(pair: Pair, reference: Named, op: Named) -> Problem:
    if pair.reference.endswith(".py"):
        has_model, has_solution = (reference.beside(name) for name in ("Model", "ModelNew"))
        if has_solution and not (has_model and _defines(op, "ModelNew")):
            raise OpfuzzError(f"{reference.module} is a solution, as it has ModelNew. {_SWAPPED}")
        if not has_model:
            raise OpfuzzError(
                f"{reference.module} has no class Model, as a KernelBench problem does. To name a "
                f"function, write {reference.module}:NAME."
            )
    function = reference.load()
    make = (
        Named.of(pair.inputs, "get_inputs").load()
        if pair.inputs
        else reference.beside("get_inputs")
    )
    if make is None:
        raise OpfuzzError(
            f"{reference.module} has no get_inputs(). Name a function that returns example inputs, "
            "with --inputs FILE.py:NAME."
        )
    try:
        examples, stand_ins = inspected(make) if callable(make) else (make, None)
        make_init: Callable[[], list[Any]] = reference.beside("get_init_inputs") or list
        init = make_init() if is_module_class(function) else None
    except (Exception, SystemExit) as error:
        raise OpfuzzError(f"making the example inputs raised {describe_with_line(error)}") from None
    return problem_of(function, examples, init, stand_ins)


def _defines(named: Named, name: str) -> bool:
    """By its text, as the op's code must not run before the reference has been tried."""
    path = imports.located(Path.cwd(), named.module)
    return not path.is_file() or name.encode() in path.read_bytes()


def _solution(op: Named) -> Any:
    if (found := op.beside("ModelNew")) is None:
        raise OpfuzzError(
            f"{op.module} has no class ModelNew, as a KernelBench solution does. To name another, "
            f"write {op.module}:NAME."
        )
    return found


def _check_kinds(problem: Problem, op: Any) -> None:
    def kind(found: Any) -> str:
        if is_module_class(found):
            return "class of module"
        if isinstance(found, nn.Module):
            return "module"
        return "function" if callable(found) else type(found).__name__

    if kind(op) != kind(problem.reference):
        raise OpfuzzError(
            f"the reference is a {kind(problem.reference)}, but the op is a {kind(op)}."
        )


def _arguments_of(op: Any, text: str, problem: Problem, arguments: list[str]) -> list[str]:
    """The reference's arguments. Refuses an op that cannot take them, or names them otherwise."""
    if (parameters := parameters_of(op)) is None:
        return arguments
    own = positional_names(parameters)
    count = len(arguments) - len(problem.keywords)
    theirs = positional_names(parameters_of(problem.reference))[:count]
    name, is_open = text.rpartition(":")[2], any(p.kind == p.VAR_POSITIONAL for p in parameters)
    if sorted(own[: len(theirs)]) == sorted(theirs) != [] and own[: len(theirs)] != theirs:
        if problem.is_by_name:
            return [f"{key}={value}" for key, value in zip(theirs, arguments)] + arguments[count:]
        raise OpfuzzError(
            f"the arguments are in the wrong order: the reference takes ({', '.join(theirs)}), but "
            f"{name} takes ({', '.join(own)})."
        )
    given = {*own[:count], *problem.keywords.values()}
    named = (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    missing = [p.name for p in named if p.default is p.empty and p.name not in given]
    if missing or (count > len(own) and not is_open):
        raise OpfuzzError(
            f"{name} takes ({', '.join(p.name for p in parameters)}), but the inputs are "
            f"({', '.join(problem.inputs)})."
        )
    return arguments

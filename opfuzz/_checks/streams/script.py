"""The part of a script that calls the op on a side stream, or from a graph."""

import ast
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from opfuzz._checks.streams import SideStreamCheck
from opfuzz._checks.streams.decoys import decoy_of, knows_valid_values
from opfuzz._checks.streams.run import MOST_DELAY, check_behind, must_vary
from opfuzz._core.case import Case
from opfuzz._core.findings import Finding
from opfuzz._execute import streams
from opfuzz._execute.backends import CYCLES_PER_SECOND
from opfuzz._export import literals
from opfuzz._export.calls import Calls


def calls_for(finding: Finding, calls: Calls, case: Case) -> Calls:
    """Calls that are made in the way in which the op failed."""
    if calls.device.type == "cpu" or not (check := check_behind(finding)):
        return calls
    is_side = check == SideStreamCheck.name
    return _WrappedCalls(**vars(calls), is_side=is_side, decoy=decoy_of(calls.spec, case))


@dataclass(frozen=True)
class _WrappedCalls(Calls):
    # On a side stream, or else from a graph.
    is_side: bool
    decoy: Case

    @property
    def _functions(self) -> tuple[Callable[..., Any], ...]:
        return streams.SIDE_STREAM if self.is_side else streams.GRAPH

    def definition(self, case: Case) -> Iterator[str]:
        yield from super().definition(case)
        yield from (f"\n{_source(function)}\n\n" for function in self._functions)
        yield f"_side = torch.{self.device.type}.Stream(priority=-1)"
        decoys = (literals.tensor(operand.values) for operand in self.decoy.tensors.values())
        yield f"_decoys = [{', '.join(decoys)}]"
        if self.is_side:
            warm_up = self.decoy if knows_valid_values(self.spec) else case
            yield from self.other(warm_up, has_backward=True)

    def call(self, changes: Mapping[str, str] | None = None) -> str:
        tensors = ", ".join(map(self.name, self.decoy.tensors))
        hold = f"lambda: torch.{self.device.type}._sleep({int(MOST_DELAY * CYCLES_PER_SECOND):_})"
        last = hold if self.is_side else must_vary(self.spec)
        arguments = f"_side, lambda: {super().call(changes)}, [{tensors}], _decoys, {last}"
        return f"{self._functions[-1].__name__}(torch.{self.device.type}, {arguments})"


def _source(function: Callable[..., Any]) -> str:
    """Without annotations, whose names the script does not import."""
    tree = ast.parse(inspect.getsource(function))
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
    return ast.unparse(tree)

"""Writes a problem's inputs as the entries of a spec, and as the arguments of its calls."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch

from opfuzz._compare.floats import float_keys
from opfuzz._compare.integers import Integers
from opfuzz._compare.problem import Example, Slot, mapped, parts
from opfuzz._compare.start import Start
from opfuzz._core.case import dtype_name
from opfuzz._core.errors import OpfuzzError


@dataclass(frozen=True)
class Entries:
    # Also has the dims, and a trial at small sizes.
    at: Integers
    start: Start
    tested: torch.dtype

    def inputs(self) -> dict[str, Any]:
        """Without the constants that only source can spell, such as a dtype."""
        problem, inputs = self.at.trials.problem, dict[str, Any]()
        for name, value in problem.inputs.items():
            if name in self.start.maxima:
                inputs[name] = self.start.maxima[name]
            elif any(isinstance(leaf, Example) for leaf in parts(value)):
                inputs[name] = mapped(value, self._tensor)
            elif all(map(_is_plain, parts(value))):
                # A list is a list of choices, so a tuple is its only entry.
                is_tuple = isinstance(value, list | tuple)
                inputs[name] = [self._scalar(value)] if is_tuple else self._scalar(value)
            elif problem.is_module:
                raise OpfuzzError(f"a module cannot be given {name}={value!r} here. Wrap it.")
        if problem.is_module:
            return inputs
        # A scalar can use only the tensors before it.
        return dict(sorted(inputs.items(), key=lambda item: item[0] in self.start.maxima))

    def arguments(self, inputs: Collection[str]) -> list[str]:
        """Those of the call, or for a class of module those of its constructor."""
        problem, arguments = self.at.trials.problem, []
        if problem.is_module and problem.keywords:
            raise OpfuzzError("give a module's inputs in its forward's order, with none left out.")
        if problem.init is not None:
            return list(map(self.source, problem.init))
        for name, value in problem.inputs.items():
            text = name if name in inputs else self.source(value)
            if isinstance(value, Example) and value.order and name not in self.at.tried.mutated:
                # A kernel may need that order, which no layout of a spec stands for.
                inverse = tuple(map(value.order.index, range(len(value.order))))
                text += f".permute{value.order}.contiguous().permute{inverse}"
            keyword = problem.keywords.get(name)
            arguments.append(f"{keyword}={text}" if keyword else text)
        return arguments

    def source(self, tree: Any) -> str:
        if isinstance(tree, Slot):
            return self.at.ties.terms[tree].text(self.at.names)
        if not isinstance(tree, list | tuple):
            return repr(tree)
        text = ", ".join(map(self.source, tree))
        return f"[{text}]" if isinstance(tree, list) else f"({text}{',' * (len(tree) == 1)})"

    def _scalar(self, tree: Any) -> Any:
        if isinstance(tree, list | tuple):
            return list(map(self._scalar, tree))
        if not isinstance(tree, Slot):
            return tree
        return int(text) if (text := self.source(tree)).isdecimal() else text

    def _tensor(self, example: Example) -> dict[str, Any]:
        at, keys = self.at, {"shape": self._scalar(example.shape)}
        if example.dtype != self.tested or example.is_exact:
            keys["dtype"] = dtype_name(example.dtype)
        if example.is_exact:
            keys |= at.keys(example, self.start.segments.get(example.name))
        else:
            keys |= float_keys(at.trials, example, at.ties.at(at.point), at.tried)
        if not example.is_exact and any(t.requires_grad for t in at.trials.problem.tensors):
            keys["grad"] = example.requires_grad
        if example.name in at.tried.mutated:
            # If it is also the result, the op need not work in place.
            keys["mutated"] = "scratch" if at.tried.mutated[example.name] else "output"
        return keys


def _is_plain(leaf: Any) -> bool:
    """Whether a spec can list it as a scalar."""
    if isinstance(leaf, str):
        return bool(re.fullmatch(r"[a-z_]{4,}", leaf)) and leaf not in ("true", "false", "null")
    return not isinstance(leaf, torch.dtype)

"""How inputs are passed to a bare callable: one that a spec names without writing the call."""

import inspect
import unicodedata
from collections.abc import Iterable, Sequence
from inspect import Parameter, Signature
from typing import Any


def python_name(name: str) -> str:
    """The name as Python's parser normalises it: the micro sign becomes a Greek mu, say."""
    return unicodedata.normalize("NFKC", name)


def by_python_name(names: Iterable[str]) -> dict[str, str]:
    return {python_name(name): name for name in names}


def keywords_of(target: Any, inputs: Sequence[str]) -> tuple[str, ...]:
    """The inputs that the target accepts only by keyword."""
    try:
        signature = inspect.signature(target)
        wrapper = inspect.signature(target, follow_wrapped=False)
    except (TypeError, ValueError):
        return ()
    keyword_only = {p.name for p in signature.parameters.values() if p.kind is p.KEYWORD_ONLY}
    named = [name for name in inputs if python_name(name) in keyword_only]
    others = [name for name in inputs if name not in named]
    # The last inputs may be meant for **kwargs, so try ever more of them by keyword.
    for count in range(len(others), -1, -1):
        keywords = (*named, *others[count:])
        if accepts(signature, inputs, keywords) and accepts(wrapper, inputs, keywords):
            return keywords
    return ()


def accepts(signature: Signature, inputs: Sequence[str], keywords: Sequence[str]) -> bool:
    positional = [name for name in inputs if name not in keywords]
    try:
        signature.bind(*positional, **by_python_name(keywords))
    except TypeError:
        return False
    return True


def suggested_call(
    signature: Signature, inputs: Sequence[str], scope: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The arguments of a call that would work, and the required parameters that nothing fills."""
    named = by_python_name(scope)
    spare = [name for name in inputs if python_name(name) not in signature.parameters]
    arguments, missing, by_keyword = [], [], False
    for parameter in signature.parameters.values():
        is_required = parameter.default is Parameter.empty
        by_keyword |= parameter.kind is Parameter.KEYWORD_ONLY
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            continue
        given = named.get(parameter.name)
        if not given and is_required and spare:
            given = spare.pop(0)
        if given:
            arguments.append(f"{parameter.name}={given}" if by_keyword else given)
        else:
            by_keyword = True
            if is_required:
                missing.append(parameter.name)
    return arguments, missing

"""How a bare callable gets a spec's inputs."""

import inspect
import unicodedata
from collections.abc import Iterable, Sequence
from inspect import Parameter, Signature
from typing import Any


def as_parsed(name: str) -> str:
    """Python reads the micro sign in a name as a Greek mu, and so on."""
    return unicodedata.normalize("NFKC", name)


def by_parsed_name(names: Iterable[str]) -> dict[str, str]:
    return {as_parsed(name): name for name in names}


def keywords_of(target: Any, inputs: Sequence[str]) -> tuple[str, ...]:
    """The inputs that go by name, as the target has no position for them."""
    try:
        signature, outer = (inspect.signature(target, follow_wrapped=f) for f in (True, False))
    except (TypeError, ValueError):
        return ()
    only = {p.name for p in signature.parameters.values() if p.kind is p.KEYWORD_ONLY}
    named = [name for name in inputs if as_parsed(name) in only]
    others = [name for name in inputs if name not in named]
    # The last ones may be meant for **kwargs.
    for count in range(len(others), -1, -1):
        keywords = (*named, *others[count:])
        if takes(signature, inputs, keywords) and takes(outer, inputs, keywords):
            return keywords
    return ()


def takes(signature: Signature, inputs: Sequence[str], keywords: Sequence[str]) -> bool:
    positional = [name for name in inputs if name not in keywords]
    try:
        signature.bind(*positional, **by_parsed_name(keywords))
    except TypeError:
        return False
    return True


def fitting_call(
    signature: Signature, inputs: Sequence[str], scope: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Arguments that the signature takes, and the parameters for which there is nothing."""
    named = by_parsed_name(scope)
    spare = [name for name in inputs if as_parsed(name) not in signature.parameters]
    arguments, missing, has_gap = [], [], False
    for parameter in signature.parameters.values():
        is_needed = parameter.default is Parameter.empty
        has_gap |= parameter.kind is Parameter.KEYWORD_ONLY
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            continue
        if given := named.get(parameter.name) or (is_needed and spare and spare.pop(0)):
            arguments.append(f"{parameter.name}={given}" if has_gap else given)
        else:
            missing += [parameter.name] * is_needed
            has_gap = True
    return arguments, missing

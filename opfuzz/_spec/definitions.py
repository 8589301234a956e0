"""The Python source in a kernel's definition, which is a JSON file."""

import ast
import json
from pathlib import Path
from typing import Any


def source_of(path: Path) -> str:
    """Its reference, with a function `run` that takes the definition's inputs in their order.

    FlashInfer's own traces have no `run`. They end with a function whose parameters are named
    like the inputs, more or less.
    """
    document = json.loads(path.read_bytes())
    source: str = document["reference"]
    functions = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    if not functions or any(function.name == "run" for function in functions):
        return source
    call = f"{functions[-1].name}({', '.join(_arguments(functions[-1].args, document))})"
    return f"{source}\n\ndef run({', '.join(document['inputs'])}):\n    return {call}\n"


def _arguments(parameters: ast.arguments, document: dict[str, Any]) -> list[str]:
    names = [parameter.arg for parameter in (*parameters.args, *parameters.kwonlyargs)]
    spare = [name for name in document["inputs"] if name not in names]
    given = {name: name for name in document["inputs"] if name in names}
    required = names[: len(parameters.args) - len(parameters.defaults)]
    for position, name in enumerate(names):
        at_position = [*document["inputs"]][position : position + 1]
        if name in given:
            continue
        if (size := document["axes"].get(name, {}).get("value")) is not None:
            given[name] = repr(size)
        elif name in required:
            given[name] = at_position[0] if {*at_position} & {*spare} else "None"
    rest = (name for name in spare if parameters.kwarg and name not in given.values())
    return [f"{name}={value}" for name, value in (*given.items(), *((n, n) for n in rest))]

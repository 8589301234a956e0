"""JSON as the corpus and the reports write it."""

import json
import re


def json_text(document: object, allow_nan: bool = True) -> str:
    """Indented, with each list of non-negative integers on one line."""
    text = json.dumps(document, indent=2, allow_nan=allow_nan)
    return re.sub(r"\[\n[\d,\s]+\]", lambda match: str(json.loads(match[0])), text) + "\n"

"""The page about paged decode quotes its example, and its commands print what it shows."""

import re
import shlex
import shutil

from helpers import ROOT, opfuzz
from test_docs import blocks


def test_the_fault_is_found_shrunk_and_fixed(tmp_path):
    folder = shutil.copytree(ROOT / "examples/paged_decode", tmp_path / "paged_decode")
    kernel, spec = folder / "decode.py", folder / "bad_decode.yaml"
    steps = blocks(ROOT / "docs/paged-decode.md", "python", "yaml", "sh", "text", "diff")
    for language, text in steps:
        if language == "sh":
            ran = opfuzz(folder, *shlex.split(text)[1:])
        elif language == "text":
            assert text.strip() in re.sub(r" +shrunk from .*", "", ran.out)
            assert ran.code == ("FAILED" in text)
        elif language == "diff":
            old, new = (line[1:] for line in text.splitlines())
            kernel.write_text(kernel.read_text().replace(old, new))
        else:
            assert text in (kernel if language == "python" else spec).read_text()
    assert ran.statuses == ["fixed"]

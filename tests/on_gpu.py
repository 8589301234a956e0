"""Runs the tests marked `cuda` and the bundled specs on a GPU, and writes a report.

    python tests/on_gpu.py [FOLDER]

FOLDER, by default gpu-report/, gets report.md, the logs, and the cases of any failure.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
OPFUZZ = [sys.executable, "-m", "opfuzz", "run", "--device", "cuda", "--seed", "1"]
SECONDS = 450


def start(folder, name, command):
    with (folder / f"{name}.log").open("w") as log:
        return subprocess.Popen(list(map(str, command)), cwd=ROOT, stdout=log, stderr=log)


def used_memory():
    """In MiB, on all GPUs together."""
    if not shutil.which("nvidia-smi"):
        return 0
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(int(word) for word in subprocess.check_output(query).split() if word.isdigit())


def scaling(folder):
    """One spec for five seconds, with more and more workers."""
    yield "| Workers | Cases a second | GPU memory, MiB |\n|---|---|---|"
    for workers in (1, 4, 8):
        idle = peak = used_memory()
        flags = ["--workers", workers, "--time", 5, "--json", folder / "scaling.json"]
        flags += ["--dtype", "float32", "--corpus", folder / "corpus"]
        process = start(folder, "scaling", [*OPFUZZ, "softmax", *flags])
        while process.poll() is None:
            peak = max(peak, used_memory())
            time.sleep(0.5)
        if not (folder / "scaling.json").exists():
            sys.exit((folder / "scaling.log").read_text())
        cases = json.loads((folder / "scaling.json").read_text())["results"][0]["cases"]
        yield f"| {workers} | {cases / 5:.0f} | {peak - idle} |"


def tests(path):
    for test in ElementTree.parse(path).iter("testcase") if path.exists() else ():
        bad = next((part for part in test if part.tag in ("failure", "error", "skipped")), None)
        why = "" if bad is None else bad.get("message", "").partition("\n")[0]
        yield f"- {'passed' if bad is None else bad.tag}: {test.get('name')} {why}"


def specs(report):
    yield str(dict(Counter(result["status"] for result in report["results"]))) + "\n"
    for result in (result for result in report["results"] if result["status"] != "passed"):
        details = [
            *(f["message"] for f in result["failures"]),
            *result["known"],
            result["reason"] or "",
        ]
        yield f"- {result['status']}: {result['spec']} {result['dtype']}. {' '.join(details)}"


def main(folder):
    began, half = time.monotonic(), max(len(os.sched_getaffinity(0)) // 2, 1)
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("scaling.json", "specs.json", "tests.xml"):
        (folder / name).unlink(missing_ok=True)
    table = list(scaling(folder))
    flags = [
        "--cases",
        100,
        "--shrink-time",
        5,
        "--workers",
        min(half, 12),
        "--corpus",
        folder / "corpus",
    ]
    pytest = ["pytest", "-m", "cuda", "-n", half, "--dist", "worksteal", "--durations", 5]
    processes = [
        start(folder, "specs", [*OPFUZZ, "specs", *flags, "--json", folder / "specs.json"]),
        start(folder, "tests", [sys.executable, "-m", *pytest, "--junitxml", folder / "tests.xml"]),
    ]
    while any(p.poll() is None for p in processes) and time.monotonic() - began < SECONDS:
        time.sleep(1)
    for process in processes:
        # Both then report what they have.
        process.send_signal(signal.SIGINT)
    codes = [process.wait() for process in processes]
    report = json.loads((folder / "specs.json").read_text())
    facts = ", ".join(f"{key} {value}" for key, value in report["environment"].items())
    lines = ["# opfuzz on a GPU\n", f"{facts}. It took {time.monotonic() - began:.0f} s."]
    lines += [f"\n## Tests (exit code {codes[1]})\n", *tests(folder / "tests.xml")]
    lines += [
        f"\n## Bundled specs (exit code {codes[0]})\n",
        *specs(report),
        "\n## Workers\n",
        *table,
    ]
    (folder / "report.md").write_text("\n".join(lines) + "\n")
    print(*lines, sep="\n")
    return int(any(codes))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if len(sys.argv) > 1 else "gpu-report").resolve()))

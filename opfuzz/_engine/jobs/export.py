"""Makes a case's script, and runs it to see that it fails as the case does."""

import os
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from opfuzz._core.case import Case
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.results import Script, device_line
from opfuzz._corpus import store
from opfuzz._corpus.fitting import fitted
from opfuzz._engine.messages import Export
from opfuzz._engine.sandbox.host import Died
from opfuzz._engine.sandbox.requests import Session
from opfuzz._engine.sandbox.sandbox import Sandbox
from opfuzz._judge.script import scripts

_ATTEMPTS_WHEN_FLAKY, _SETUP_SECONDS = 10, 600.0


def run(sandbox: Sandbox, job: Export) -> Script:
    record = job.replay.record
    case = fitted(sandbox.spec, store.load(job.replay.folder))
    attempts = 1 if record.reproduced[0] >= record.reproduced[1] else _ATTEMPTS_WHEN_FLAKY
    for _ in range(attempts):
        sandbox.close()
        if (answer := sandbox.judge(case)).findings:
            break
    else:
        where = device_line(sandbox.environment)
        raise OpfuzzError(f"it does not fail on {where}, so there is nothing for a script to show.")
    finding = min(answer.findings, key=lambda found: found.identity != record.finding.identity)
    sandbox.close()
    try:
        candidates = sandbox.call(_scripts, answer.case or case, finding, job.path.parent)
    except Died as died:
        raise OpfuzzError(
            f"while its script was being made, the op ended the process ({died.exit_text})."
        ) from None
    sandbox.close()
    stderr = ""
    for script in candidates:
        for _ in range(attempts):
            code, stderr = _run(script, job.path, sandbox.judging.timeout)
            if _fails_like(finding, code, stderr):
                return Script(
                    script, sandbox.spec.name, case.dtype, finding.message, sandbox.environment
                )
    how = f"raised {stderr.strip().splitlines()[-1]}" if code and stderr.strip() else "did not fail"
    raise OpfuzzError(f"on its own, the script {how}. Attach the case's folder instead.")


def _scripts(session: Session, case: Case, finding: Finding, home: Path) -> tuple[str, ...]:
    return scripts(session.judge, case, finding, home)


def _run(script: str, path: Path, timeout: float) -> tuple[int, str]:
    """Runs the script as if it were saved at `path`. Gives its exit code and its stderr."""
    start = f"import sys; sys.path[0] = {str(path.parent)!a}; "
    start += f"exec(compile(sys.stdin.read(), 'script', 'exec'), {{'__file__': {str(path)!a}}})"
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            done = subprocess.run(
                [sys.executable, "-B", "-c", start],
                input=script.encode(),
                stdout=subprocess.DEVNULL,
                stderr=log,
                env=os.environ | {"PYTHONUTF8": "1"},
                timeout=_SETUP_SECONDS + timeout,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise OpfuzzError("the script did not end.") from None
        log.seek(0)
        return done.returncode, log.read()


def _fails_like(finding: Finding, code: int, stderr: str) -> bool:
    """A script that fails for another reason would go on failing after the fix."""
    if finding.is_timeout:
        return "Timeout (" in stderr
    if finding.is_exception:
        return code != 0 and finding.subject in stderr
    if finding.kind == Kind.UNUSED and (raised := re.search(r"op raised (\w+)", finding.message)):
        return code != 0 and raised[1] in stderr
    is_own_mistake = any(
        f"\n{name}Error: " in stderr for name in ("Name", "Import", "ModuleNotFound")
    )
    if finding.is_crash or finding.kind in (Kind.MISSING, Kind.LOST):
        return code != 0 and not is_own_mistake
    return code != 0 and "\nAssertionError" in stderr

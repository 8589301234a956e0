"""Where a sandbox's requests are served: in a forked child, or in this process."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from opfuzz._config.settings import Judging
from opfuzz._core.case import Case
from opfuzz._engine.sandbox.journal import Journal
from opfuzz._engine.sandbox.requests import Session
from opfuzz._execute import device as devices
from opfuzz._judge.judge import Judge
from opfuzz._spec.model import Spec

# A function of the session, and its further arguments.
Request = tuple[Callable[..., Any], tuple[Any, ...]]


class Stopped(Exception):
    """The supervisor sent Stop, or has exited."""


class PastDeadline(Exception):
    """The child was killed in the middle of a request, as its time had run out."""


@dataclass
class Died(Exception):
    """The child ended by itself, or was killed for its time or its memory."""

    why: Literal["death", "time", "memory"]
    phase: str
    # The signal's name or the exit code.
    exit_text: str
    log: str
    # The case with its upstream gradients, if the child had sent it before the backward.
    case: Case | None


class Host(Protocol):
    @property
    def is_running(self) -> bool: ...

    def start(
        self, spec: Spec, judging: Judging, journal: Journal
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Gives the environment and the spec's terms. Raises Died or Stopped, as `ask` does."""

    def ask(self, request: Request, limits: Judging, deadline: float) -> Any: ...

    def close(self) -> None: ...

    def leaked(self) -> int:
        """The bytes by which the child has grown since its start."""

    def printed(self) -> str:
        """What the op printed during the last request."""


class LocalHost:
    """For an op that cannot be sent to another process. It survives no crash and no hang."""

    _session: Session | None = None

    @property
    def is_running(self) -> bool:
        return self._session is not None

    def start(
        self, spec: Spec, judging: Judging, journal: Journal
    ) -> tuple[dict[str, str], dict[str, str]]:
        self._session = Session(judge := Judge(spec, judging), journal.write)
        return devices.environment(judge.device), judge.terms

    def ask(self, request: Request, limits: Judging, deadline: float) -> Any:
        return request[0](self._session, *request[1])

    def close(self) -> None:
        self._session = None

    def leaked(self) -> int:
        return 0

    def printed(self) -> str:
        return ""

"""What a check is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum, auto
from typing import TYPE_CHECKING, Any, ClassVar

from opfuzz._spec.domains import read_expression
from opfuzz._spec.keys import Schema, words

if TYPE_CHECKING:
    from opfuzz._checks.common.trial import Trial
    from opfuzz._config.settings import Judging
    from opfuzz._core.case import Case
    from opfuzz._execute.call import Runner
    from opfuzz._export.claim import Claim
    from opfuzz._spec.document import Node
    from opfuzz._spec.model import Spec


class Stage(IntEnum):
    """When a check runs. A stage is skipped if an earlier finding would make it fail too."""

    # Always, even if the op raised.
    DRAWS = auto()
    ACCESSES = auto()
    # If the forward returned.
    MEMORY = auto()
    # If nothing was found so far.
    VALUES = auto()
    # If no value is `wrong`. An `imprecise` one does not stop it.
    PROPERTIES = auto()
    # The same, if the backward did not raise.
    GRADIENTS = auto()
    # If nothing raised, and nothing is wrong so far.
    REPEATS = auto()
    # If nothing raised.
    CONTRACT = auto()


class Check:
    """The registry finds each subclass. A judge makes one of each, which may keep state.

    Specs are read without torch. So a check imports what needs torch inside its methods.
    """

    name: ClassVar[str]
    stage: ClassVar[Stage] = Stage.PROPERTIES
    # Its options under `checks`. None if another key of a spec turns it on.
    keys: ClassVar[Mapping[str, Schema] | None] = {}
    required: ClassVar[tuple[str, ...]] = ()
    is_default: ClassVar[bool] = False
    # The checks that it turns off.
    replaces: ClassVar[tuple[str, ...]] = ()

    def __init__(self, runner: Runner, judging: Judging) -> None:
        self.runner, self.judging, self.spec = runner, judging, runner.spec
        self.options = self.spec.checks.get(self.name, {})

    @classmethod
    def is_on(cls, spec: Spec) -> bool:
        return cls.name in spec.checks

    @classmethod
    def read(cls, node: Node, scope: Sequence[str], scalars: Sequence[str]) -> dict[str, Any]:
        """Reads each option as one of its allowed words, or else as an expression over `scope`."""
        keys, options = cls.keys or {}, dict[str, Any]()
        for key, value in node.mapping(keys, cls.required).items():
            valid = words(keys[key])
            options[key] = value.choice(valid) if valid else read_expression(value, scope)
        return options

    def prepare(self, case: Case) -> None:
        """Runs before the op. Raises SpecError if no op could be judged on these inputs."""

    def run(self, trial: Trial) -> None:
        """Reports findings to the trial, and counts what was judged."""
        raise NotImplementedError

    def explain(self, trial: Trial) -> None:
        """Adds what it knows to the findings so far, whichever checks made them."""

    def assertion(self, claim: Claim) -> Iterator[str]:
        """The lines of an exported script that fail as long as the op has the claim's finding."""
        raise NotImplementedError

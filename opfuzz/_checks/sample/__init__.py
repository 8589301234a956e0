"""The `sample` check: a random op's draws are possible, rightly distributed and repeatable."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from opfuzz._checks.common.base import Check, Stage
from opfuzz._core.errors import suggest
from opfuzz._spec.document import Node
from opfuzz._spec.domains import read_constant, read_expression
from opfuzz._spec.keys import code, flag

if TYPE_CHECKING:
    from opfuzz._checks.common.trial import Trial
    from opfuzz._checks.sample.run import Sampler
    from opfuzz._core.case import Case
    from opfuzz._export.claim import Claim


DISTRIBUTION_KEYS = ("weights", "logits", "follows")
_CATEGORICAL_KEYS = ("mask", "replacement", "top_k", "top_p", "ordered")


class SampleCheck(Check):
    name, stage, replaces = "sample", Stage.DRAWS, ("reference", "gradient")
    keys: ClassVar = {
        "weights": code("Indices are drawn in proportion to these."),
        "logits": code("Indices are drawn from the softmax of these."),
        "follows": code("A frozen distribution of scipy.stats."),
        "mask": code("True for the entries that may be drawn."),
        "replacement": code("Whether a row may draw the same index twice."),
        "top_k": code("Only this many of the likeliest entries may be drawn."),
        "top_p": code("Only the likeliest entries, up to this total probability, may be drawn."),
        "of": code("The draws, as an expression over `out`."),
        "rate": code("The rate of bad draws that must be ruled out."),
        "seed": code("The scalar input that is the op's seed."),
        "ordered": flag("Whether a row's draws are in the order of drawing."),
        "distribution": flag("false: frequencies are not tested."),
        "independent": flag("false: draws may depend on each other."),
        "repeatable": flag("false: torch's seed does not decide the draws."),
        "planting": flag("false: no extreme random numbers are planted."),
    }

    @classmethod
    def read(cls, node: Node, scope: Sequence[str], scalars: Sequence[str]) -> dict[str, Any]:
        keys = dict(node.mapping(cls.keys))
        distributions = keys.keys() & DISTRIBUTION_KEYS
        options: dict[str, Any] = {}
        if len(distributions) > 1:
            raise node.place.error("give just one of 'weights', 'logits' and 'follows'.")
        if distributions <= {"follows"} and (others := keys.keys() & _CATEGORICAL_KEYS):
            raise keys[min(others)].place.error("this needs 'weights' or 'logits'.")
        if of := keys.pop("of", None):
            options["of"] = read_expression(of, [*scope, "out"])
        if rate := keys.pop("rate", None):
            options["rate"] = read_constant(rate)
            if not isinstance(options["rate"], float) or not 1e-300 < options["rate"] < 1:
                raise rate.place.error("give a rate of bad draws between 0 and 1, such as 1e-7.")
        if seed := keys.pop("seed", None):
            options["seed"] = name = seed.text()
            if name not in scalars:
                raise seed.place.error(f"'{name}' is not a scalar input.{suggest(name, scalars)}")
        return options | super().read(Node(keys, node.place), scope, scalars)

    @cached_property
    def sampler(self) -> Sampler:
        from opfuzz._checks.sample.run import Sampler

        return Sampler(self.runner, self.judging)

    def prepare(self, case: Case) -> None:
        self._distribution = self.sampler.distribution(case)

    def run(self, trial: Trial) -> None:
        self._failed = self.sampler.check(trial, self._distribution)

    def explain(self, trial: Trial) -> None:
        if self._failed:
            for entry in trial.reported:
                entry.finding = self._failed.explained(entry.finding)

    def assertion(self, claim: Claim) -> Iterator[str]:
        from opfuzz._checks.sample.script import SampleScript

        return SampleScript(claim).lines()

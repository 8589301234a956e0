"""Reports stray accesses, and traces a wrong result to a masked load or to a race."""

import linecache
from collections.abc import Iterable
from dataclasses import replace

from opfuzz._checks.common.trial import Reported, Trial
from opfuzz._checks.memory import differs
from opfuzz._core.case import ORDERS
from opfuzz._core.causes import listed
from opfuzz._core.findings import Finding, Kind
from opfuzz._execute.call import Runner
from opfuzz._execute.outcome import Outcome
from opfuzz._triton.launches import Launches, Site, Stray

_UNDEFINED = (
    "It depends on a masked load without `other`, at {site} in {kernel}. In program {program}, "
    "{argument}[{offset}] is masked off, so its value is undefined."
)
_ZERO = "Give the load `other=`. To rely on 0, say 'memory: {masked_loads: zero}' under checks."
_IGNORE = "If the value is never used, say 'memory: {stray_loads: ignore}' under checks."


def report_strays(trial: Trial, launches: Launches, origin: str) -> None:
    ignores_loads = "stray_loads" in trial.spec.checks["memory"]
    for stray in launches.strays.values():
        if not (ignores_loads and stray.is_plain_load):
            # What follows in the same call may only be a result of it.
            trial.report(_finding(stray), evidence=stray, origin=origin)
            return


def _finding(stray: Stray) -> Finding:
    access, notes = stray.access, [_quoted(stray.access.site)]
    kind = Kind.STRAY_LOAD if access.verb == "load" else Kind.STRAY_STORE
    if stray.meant is not None:
        kind = Kind.WRAPPED
        where = listed([str(site) for site in stray.overflows[:3]] or [""])
        notes += [f"An integer overflows at {where}."] * bool(where)
        notes.append("Convert an index with .to(tl.int64) before it is multiplied.")
    elif kind == Kind.STRAY_LOAD:
        notes.append(_IGNORE)
    subject = f"{access.argument} in {access.kernel}"
    return Finding("memory", subject, kind, str(stray), notes=tuple(notes))


def _quoted(site: Site) -> str:
    return f"At {site}: {linecache.getline(site.file, site.line).strip()}"


def explain(trial: Trial, runner: Runner) -> None:
    launches = trial.outcome.launches
    entries = [entry for entry in trial.reported if not entry.finding.is_statistical]
    if launches.undefined and launches.plan.garbage:
        entries = _blame_masked_loads(trial, runner, entries)
    if entries and trial.explains and launches.programs > 1:
        _blame_race(trial, runner, entries)


def _blame_masked_loads(trial: Trial, runner: Runner, entries: list[Reported]) -> list[Reported]:
    """Returns the entries that have another cause."""
    first, sites = trial.outcome, trial.outcome.launches.undefined

    def with_garbage_at(kept: Iterable[Site]) -> Outcome:
        return replace(runner, zeroed=frozenset(sites) - set(kept)).run(trial.case)

    clean = with_garbage_at(())
    blamed = [entry for entry in entries if _changes(entry, first, clean)]
    if blamed:
        # An op may vary from call to call by itself.
        again = runner.run(trial.case)
        blamed = [entry for entry in blamed if not _changes(entry, first, again)]
    singly = len(sites) > 1 and blamed and not trial.is_quick
    alone = {site: with_garbage_at([site]) for site in sites} if singly else {}
    for entry in blamed:
        found = (site for site, outcome in alone.items() if _changes(entry, outcome, clean))
        site, finding = next(found, next(iter(sites))), entry.finding
        notes = _UNDEFINED.format(**vars(sites[site])), _quoted(site), _ZERO
        if finding.is_mismatch:
            subject = finding.subject + ".grad" * finding.is_about_gradient
            finding = replace(finding, check="memory", subject=subject, kind=Kind.POISON, notes=())
        entry.finding = replace(finding, notes=(*finding.notes, *notes))
    return [entry for entry in entries if all(entry is not other for other in blamed)]


def _blame_race(trial: Trial, runner: Runner, entries: list[Reported]) -> None:
    if not (conflict := replace(runner, traces=True).run(trial.case).launches.conflict):
        return
    launch = trial.case.launch
    orders = [order for order in ORDERS if order != launch.order]
    others = [runner.run(replace(trial.case, launch=replace(launch, order=o))) for o in orders]
    note = "Two programs race: {}, and {}.".format(*conflict)
    for entry in entries:
        is_varying = entry.finding.check == "determinism"
        if is_varying or any(_changes(entry, trial.outcome, other) for other in others):
            entry.finding = replace(entry.finding, notes=(*entry.finding.notes, note))


def _changes(entry: Reported, one: Outcome, other: Outcome) -> bool:
    """Whether what the entry is about differs between two calls."""
    if isinstance(stray := entry.evidence, Stray):
        site = stray.access.site
        return one.launches.strays.get(site) != other.launches.strays.get(site)
    if entry.finding.is_exception:
        return type(one.error) is not type(other.error)
    return differs(entry, one, other)

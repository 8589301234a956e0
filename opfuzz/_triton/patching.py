"""Replaces an attribute until the hooks are removed."""

from contextlib import ExitStack


def patch(undo: ExitStack, owner: object, name: str, value: object) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)

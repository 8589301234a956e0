"""Typed access to JSON that may come from anyone."""

from typing import Any, TypeVar

from opfuzz._core.errors import CaseError

T = TypeVar("T")


class Fields:
    def __init__(self, data: object, where: str) -> None:
        if not isinstance(data, dict):
            raise CaseError(f"{where or 'case.json'} is not a JSON object.")
        self.data: dict[str, Any] = data
        self._where = where

    def error(self, key: str) -> CaseError:
        return CaseError(f"'{self._path(key)}' in case.json is missing or not valid.")

    def get(self, key: str, kind: type[T]) -> T:
        value = self.data.get(key)
        if kind is float and type(value) is int and abs(value) < 2**63:
            value = float(value)
        if type(value) is not kind:
            raise self.error(key)
        return value

    def optional(self, key: str, kind: type[T]) -> T | None:
        return None if self.data.get(key) is None else self.get(key, kind)

    def count(self, key: str, limit: int) -> int:
        if not 0 <= (value := self.get(key, int)) < limit:
            raise self.error(key)
        return value

    def each(self, key: str, kind: type[T]) -> tuple[T, ...]:
        values = self.get(key, list)
        if any(type(value) is not kind for value in values):
            raise self.error(key)
        return tuple(values)

    def part(self, key: str) -> "Fields":
        return Fields(self.get(key, dict), self._path(key))

    def parts(self, key: str) -> "list[Fields]":
        return [Fields(item, self._path(key)) for item in self.each(key, dict)]

    def texts(self, key: str) -> dict[str, str]:
        part = self.part(key)
        return {name: part.get(name, str) for name in part.data}

    def _path(self, key: str) -> str:
        return f"{self._where}.{key}".removeprefix(".")

"""Reads untrusted JSON, and checks the type of each value as it is asked for."""

from collections.abc import Collection
from typing import Any, TypeVar

from opfuzz._core.errors import CaseError

T = TypeVar("T")


class Fields:
    """One JSON object. `where` is its path in the document, for error messages."""

    def __init__(self, data: object, where: str, file: str = "case.json") -> None:
        if not isinstance(data, dict):
            raise CaseError(f"{where or file} is not a JSON object.")
        self.data: dict[str, Any] = data
        self._where, self._file = where, file

    def error(self, key: str) -> CaseError:
        return CaseError(f"'{self._path(key)}' in {self._file} is missing or not valid.")

    def has(self, key: str) -> bool:
        return self.data.get(key) is not None

    def get(self, key: str, kind: type[T]) -> T:
        value = self.data.get(key)
        if kind is float and type(value) is int and abs(value) < 2**63:
            value = float(value)
        if type(value) is not kind:
            raise self.error(key)
        return value

    def optional(self, key: str, kind: type[T]) -> T | None:
        return self.get(key, kind) if self.has(key) else None

    def one_of(self, key: str, valid: Collection[str]) -> str:
        if (value := self.get(key, str)) not in valid:
            raise self.error(key)
        return value

    def count(self, key: str, limit: int = 2**63) -> int:
        if not 0 <= (value := self.get(key, int)) < limit:
            raise self.error(key)
        return value

    def each(self, key: str, kind: type[T]) -> tuple[T, ...]:
        values = self.get(key, list)
        if any(type(value) is not kind for value in values):
            raise self.error(key)
        return tuple(values)

    def optional_each(self, key: str, kind: type[T]) -> tuple[T, ...]:
        """For a list that files from older versions lack."""
        return self.each(key, kind) if key in self.data else ()

    def mapping(self, key: str, kind: type[T]) -> dict[str, T]:
        part = self.part(key)
        return {name: part.get(name, kind) for name in part.data}

    def part(self, key: str) -> "Fields":
        return Fields(self.get(key, dict), self._path(key), self._file)

    def parts(self, key: str) -> "list[Fields]":
        return [Fields(item, self._path(key), self._file) for item in self.each(key, dict)]

    def _path(self, key: str) -> str:
        return f"{self._where}.{key}".removeprefix(".")

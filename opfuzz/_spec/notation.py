"""Numbers, ranges and lists as people type them, and advice for the forms that are ambiguous.

Everything here works on plain text. `domains` decides which forms a key accepts.
"""

import itertools
import re
from collections.abc import Callable, Collection, Iterator

from opfuzz._core.errors import SpecError

NUMBER = r"[-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
STRING = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')""")
# The `..` of a range. In `0...inf` the third dot belongs to YAML's `.inf`.
DOTS = re.compile(r"(?<!\.)\.\.(?!\.)|(?<=\d)\.\.(?=\.(?:inf|Inf|INF))")
_IN_PLACE_OF_DOTS = re.compile(r"\s+(?:to|through)\s+|\s*(?:\.{3,}|\.\.=|->|[:~])\s*")

_NUMBER_START = r"(?<![\w,])(?<!\d\.)"
_THOUSANDS_COMMA = re.compile(_NUMBER_START + r"([1-9]\d{0,2})((?:,\d{3})+)(?!,?\d)")
_DECIMAL_COMMA = re.compile(_NUMBER_START + r"(\d+),(\d+)(?![,.]?\d)")

# The bases after which ^ is read as a power.
_BASE = r"(?<![\w.])(2|10|\d+\.\d+)"
# Signs that a ^ nearby really is an exclusive or.
_BITWISE = re.compile(r"[&|~<>=]|\b0[xXbB]|\b(True|False)\b|\^\s*1\b(?![.\d])")

_ASCII_SIGNS = str.maketrans(
    {
        **dict.fromkeys("\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}\N{HYPHEN}", "-"),
        **dict.fromkeys("\N{MULTIPLICATION SIGN}\N{MIDDLE DOT}", "*"),
        **dict.fromkeys("\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}", '"'),
        **dict.fromkeys("\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}", "'"),
        "\N{HORIZONTAL ELLIPSIS}": "...",
        "\N{INFINITY}": "inf",
    }
)
_SUPERSCRIPTS = "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"
_ASCII_DIGITS = str.maketrans(_SUPERSCRIPTS, "-0123456789")
_UNIT_POWERS = {"k": 1, "m": 2, "g": 3}


# Lists and brackets


def top_level(text: str) -> Iterator[tuple[int, str]]:
    """Each index and character outside brackets and strings. Stops at an unmatched bracket."""
    depth = 0
    for index, character in enumerate(STRING.sub(lambda string: "_" * len(string[0]), text)):
        depth += (character in "([{") - (character in ")]}")
        if depth < 0:
            return
        if depth == 0:
            yield index, character


def split_list(text: str) -> list[str]:
    """Splits at the top-level commas. A trailing comma leaves an empty entry."""
    cuts = [-1, *(index for index, character in top_level(text) if character == ","), len(text)]
    return [text[start + 1 : stop].strip() for start, stop in itertools.pairwise(cuts)]


def strip_brackets(text: str) -> str:
    """Removes one pair of () or [], if it encloses all of the text."""
    is_enclosed = [index for index, _ in top_level(text)] == [len(text) - 1]
    return text[1:-1].strip() if is_enclosed and text[0] in "([" else text


def _outside_strings(text: str, change: Callable[[str], str]) -> str:
    pieces = STRING.split(text)
    return "".join(piece if index % 2 else change(piece) for index, piece in enumerate(pieces))


# Commas inside numbers


def fix_commas(text: str) -> str:
    """Rewrites 1,024 as 1024, and 0,5 as 0.5."""
    text = _THOUSANDS_COMMA.sub(lambda number: number[0].replace(",", ""), text)
    return re.sub(r"(?<=\d),(?=0\d)", "", _DECIMAL_COMMA.sub(r"\1.\2", text))


def has_comma_in_number(entries: str, is_bracketed: bool = True) -> bool:
    """A guess: `64,128` is two numbers, but `1,024` and `65,536` are one each.

    Text without brackets is less likely to be a list, so there `1,500` is one number too.
    """
    if re.search(r"\d,0\d", entries) or (not is_bracketed and _is_unlikely_list(entries)):
        return True
    # In `0,5, 1,5` only the commas with a space after them separate entries.
    groups = re.split(r"[,;]\s+", entries.replace("-", ""))
    is_spaced = len(groups) > 1
    if is_spaced and all(map(_DECIMAL_COMMA.fullmatch, groups)) and _is_unlikely_list(entries):
        return True
    return any(
        _is_power_of_two(number[0].replace(",", ""))
        and (is_spaced or not _is_power_of_two(number[1]))
        for number in _THOUSANDS_COMMA.finditer(entries)
    )


def _is_unlikely_list(text: str) -> bool:
    """True of `0,5` and `1,500`, but not of `1,512`."""
    return any(number[1] == "0" for number in _DECIMAL_COMMA.finditer(text)) or not all(
        _is_power_of_two(number[0][-3:]) for number in _THOUSANDS_COMMA.finditer(text)
    )


def _is_power_of_two(digits: str) -> bool:
    return len(digits) < 30 and int(digits).bit_count() == 1


def comma_advice(text: str) -> str:
    """The caller ends the sentence."""
    return f"`{text}` seems to have a comma inside a number. Write `{fix_commas(text)}`"


# Signs and powers


def ascii_signs(text: str) -> str:
    """Replaces a word processor's dashes, quotes and superscripts with Python's."""

    def exponent(digits: re.Match[str]) -> str:
        return "**" + digits[0].translate(_ASCII_DIGITS)

    def change(piece: str) -> str:
        return re.sub(f"[{_SUPERSCRIPTS}]+", exponent, piece).translate(_ASCII_SIGNS)

    return text if text.isascii() else _outside_strings(text, change)


def as_python(text: str, booleans: Collection[str]) -> str:
    """Rewrites 2^12 as 2**12, and 064 as 64. Beside a name in `booleans`, ^ stays an XOR."""
    code = STRING.sub("", text)
    is_bitwise = _BITWISE.search(code) or any(name in booleans for name in re.findall(r"\w+", code))

    def change(piece: str) -> str:
        piece = re.sub(r"(?<![\w.,])0+(?=\d)", "", piece)
        piece = re.sub(_BASE + (r"\^" if is_bitwise else r"\s*\^\s*"), r"\1**", piece)
        if "^" in piece and not is_bitwise:
            is_like_1x10 = re.search(r"(?<![\w.])\d+[^\W\d]\w*\s*\^", piece)
            raise SpecError(number_advice(text, ()) if is_like_1x10 else power_advice(text))
        return piece

    return _outside_strings(ascii_signs(text), change)


def has_caret_power(code: str) -> bool:
    """Code may hold a real XOR, but `2^12` or `x < 10 ^ 3` is almost surely meant as a power."""
    exponent = r"-?(?![01]\b)\d+\b"
    operand_start = r"(?:^|[(\[,=:]|(?<![<>])[<>])\s*-?"
    forms = rf"{_BASE}\^{exponent}|{operand_start}{_BASE}\s*\^\s*{exponent}"
    return "^" in code and bool(re.search(forms, STRING.sub("''", code)))


def power_advice(text: str, is_code: bool = False) -> str:
    """In code, the advice rewrites only a ^ after a usual base, since the others may be XORs."""
    caret = _BASE + r"\s*\^\s*" if is_code else r"()\^"
    power = _outside_strings(text, lambda piece: re.sub(caret, r"\1**", piece))
    return (
        f"in `{text}`, ^ is Python's exclusive or. Write `{power}` for a power, or call "
        "operator.xor."
    )


# Ranges and numbers in other spellings


def misspelt_range(text: str) -> tuple[str, str] | None:
    """The ends of `1 to 64`, `1...64`, `1:64` or `range(1, 65)`."""
    text = ascii_signs(text).removeprefix("from ")
    if text.startswith("range(") and (arguments := strip_brackets(text[5:])) != text[5:]:
        *before, stop = split_list(arguments)
        if len(before) > 1:
            return None
        last = str(int(stop) - 1) if re.fullmatch(r"-?\d{1,30}", stop) else f"{stop} - 1"
        return before[0] if before else "0", last.removesuffix(" + 1 - 1")
    ends = _IN_PLACE_OF_DOTS.split(text)
    return (ends[0], ends[1]) if len(ends) == 2 and all(ends) else None


def split_at_minus(text: str) -> tuple[str, str] | None:
    """Splits at the first minus that subtracts, so not at a sign or in `1e-3`."""
    text = ascii_signs(text)
    for index, character in top_level(text):
        low = text[:index]
        if character == "-" and re.search(r"[\w)]\s*$", low) and not re.search(r"[\d.][eE]$", low):
            return low, text[index + 1 :]
    return None


def range_advice(text: str, low: str, high: str) -> str:
    def tidy(end: str) -> str:
        # The dot of `.5` or `5.` would run into the range's own.
        end = re.sub(r"^\.(?=\d)", "0.", fix_commas(end.strip()))
        return re.sub(r"(?<=\d)\.$", ".0", end)

    meant = f"{tidy(low)}..{tidy(high)}"
    return f"`{text}` looks like a range. Write `{meant}`, which includes both ends."


def number_advice(text: str, names: Collection[str]) -> str:
    """For text that should be a number but does not parse. `names` are the dims and scalars."""
    ends = misspelt_range(text)
    if ends and (re.match(NUMBER, ends[0]) or ends[0] in names):
        return range_advice(text, *ends)
    if (with_unit := re.fullmatch(rf"({NUMBER})\s*(%|[^\W\d]\w*)", text)) and len(text) < 40:
        number, unit = with_unit.groups()
        if unit in names:
            return f"`{text}` needs its operator. Write `{number} * {unit}`."
        if unit == "%":
            return f"`{text}` is not a number. Write `{float(number) / 100:g}`."
        if (power := _UNIT_POWERS.get(unit.lower().removesuffix("i"))) and float(number) < 1e9:
            binary, decimal = (round(float(number) * base**power) for base in (1024, 1000))
            return f"`{text}` can mean two numbers. Write `{binary}` or `{decimal}`."
    return (
        f"`{text[:200]}` cannot be read. Numbers look like 4096, 2**12 or 1e-3, a range like "
        "1..64, and a list like [16, 32]. Text needs quotes."
    )

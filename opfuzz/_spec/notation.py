"""Numbers and ranges as people type them: read if the meaning is clear, or else put right."""

import re
from collections.abc import Callable, Collection

from opfuzz._spec import commas
from opfuzz._spec.document import Place

DOTS = re.compile(r"(?<!\.)\.\.(?!\.)|(?<=\d)\.\.(?=\.(?:inf|Inf|INF))")
NUMBER = r"[-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"

_SIGNS = str.maketrans(
    {
        **dict.fromkeys("\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}\N{HYPHEN}", "-"),
        **dict.fromkeys("\N{MULTIPLICATION SIGN}\N{MIDDLE DOT}", "*"),
        **dict.fromkeys("\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}", '"'),
        **dict.fromkeys("\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}", "'"),
        "\N{HORIZONTAL ELLIPSIS}": "...",
        "\N{INFINITY}": "inf",
    }
)
_RAISED = "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"
_LOWERED = str.maketrans(_RAISED, "-0123456789")
_BASE = r"(?<![\w.])(2|10|\d+\.\d+)"
_OF_BITS = re.compile(r"[&|~<>=]|\b0[xXbB]|\b(True|False)\b|\^\s*1\b(?![.\d])")
_BETWEEN = re.compile(r"\s+(?:to|through)\s+|\s*(?:\.{3,}|\.\.=|->|[:~])\s*")
_PREFIXES = "kmg"


def outside_strings(text: str, change: Callable[[str], str]) -> str:
    pieces = commas.STRING.split(text)
    return "".join(piece if index % 2 else change(piece) for index, piece in enumerate(pieces))


def plain(text: str) -> str:
    """With a keyboard's signs in place of a word processor's."""

    def change(piece: str) -> str:
        lowered = re.sub(f"[{_RAISED}]+", lambda power: f"**{power[0].translate(_LOWERED)}", piece)
        return lowered.translate(_SIGNS)

    return text if text.isascii() else outside_strings(text, change)


def arithmetic(text: str, place: Place, flags: Collection[str] = ()) -> str:
    """A number or a size as Python spells it. `flags` name the scalars that are true or false."""
    code = commas.STRING.sub("", text)
    is_of_bits = bool(_OF_BITS.search(code) or {*re.findall(r"\w+", code)} & {*flags})

    def change(piece: str) -> str:
        piece = re.sub(r"(?<![\w.,])0+(?=\d)", "", piece)
        piece = re.sub(_BASE + (r"\^" if is_of_bits else r"\s*\^\s*"), r"\1**", piece)
        if "^" in piece and not is_of_bits:
            is_number = re.search(r"(?<![\w.])\d+[^\W\d]\w*\s*\^", piece)
            raise place.error(advice(text, ()) if is_number else power_advice(text))
        return piece

    return outside_strings(plain(text), change)


def has_power_as_caret(code: str) -> bool:
    """Code may have a real XOR, but hardly one of 2 or 10 with another decimal number."""
    exponent = r"-?(?![01]\b)\d+\b"
    alone = r"(?:^|[(\[,=:]|(?<![<>])[<>])\s*-?"
    forms = rf"{_BASE}\^{exponent}|{alone}{_BASE}\s*\^\s*{exponent}"
    return "^" in code and bool(re.search(forms, commas.STRING.sub("''", code)))


def power_advice(text: str, is_code: bool = False) -> str:
    caret = _BASE + r"\s*\^\s*" if is_code else r"()\^"
    power = outside_strings(text, lambda piece: re.sub(caret, r"\1**", piece))
    return (
        f"in `{text}`, ^ is Python's exclusive or. Write `{power}` for a power, or call "
        "operator.xor."
    )


def range_advice(text: str, low: str, high: str) -> str:
    # A dot at an end of a number would run into the range's own.
    low, high = (
        re.sub(
            r"^\.(?=\d)|(?<=\d)\.$",
            lambda dot: ".0" if dot.start() else "0.",
            commas.as_numbers(end.strip()),
        )
        for end in (low, high)
    )
    return f"`{text}` looks like a range. Write `{low}..{high}`, which includes both ends."


def spelt_range(text: str) -> tuple[str, str] | None:
    """The ends of `1 to 64`, `1...64`, `1:64` or `range(1, 65)`."""
    text = plain(text).removeprefix("from ")
    if text.startswith("range(") and (inner := commas.unwrapped(text[5:])) != text[5:]:
        *starts, stop = commas.split(inner)
        last = str(int(stop) - 1) if re.fullmatch(r"-?\d{1,30}", stop) else f"{stop} - 1"
        return ((*starts, "0")[0], last.removesuffix(" + 1 - 1")) if len(starts) < 2 else None
    ends = _BETWEEN.split(text)
    return (ends[0], ends[1]) if len(ends) == 2 and all(ends) else None


def dashed(text: str) -> tuple[str, str] | None:
    """What stands on either side of the first minus that subtracts."""
    text = plain(text)
    for index, character in commas.outermost(text):
        low = text[:index]
        if character == "-" and re.search(r"[\w)]\s*$", low) and not re.search(r"[\d.][eE]$", low):
            return low, text[index + 1 :]
    return None


def advice(text: str, names: Collection[str]) -> str:
    """For text that stands where a number should, and is none."""
    ends = spelt_range(text)
    if ends and (re.match(NUMBER, ends[0]) or ends[0] in names):
        return range_advice(text, *ends)
    if (alone := re.fullmatch(rf"({NUMBER})\s*(%|[^\W\d]\w*)", text)) and len(text) < 40:
        number, unit = alone.groups()
        if unit in names:
            return f"`{text}` needs its operator. Write `{number} * {unit}`."
        if unit == "%":
            return f"`{text}` is not a number. Write `{float(number) / 100:g}`."
        if (prefix := unit.lower().removesuffix("i")) in [*_PREFIXES] and float(number) < 1e9:
            power = _PREFIXES.index(prefix) + 1
            binary, decimal = (round(float(number) * base**power) for base in (1024, 1000))
            return f"`{text}` can mean two numbers. Write `{binary}` or `{decimal}`."
    return (
        f"`{text[:200]}` cannot be read. Numbers look like 4096, 2**12 or 1e-3, a range like "
        "1..64, and a list like [16, 32]. Text needs quotes."
    )

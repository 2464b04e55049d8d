"""Text as a terminal shows it: how wide it is, where it may break, and what must not reach it."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

# Controls, lone surrogates, line separators, and the marks that reorder what follows them.
_HARMFUL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_WORD = re.compile(r"(?:`[^`]{1,60}`|\S)+")


def harmless(text: str) -> str:
    """The text on one line, with an escape such as `\\x1b` for each character that would control the terminal."""
    return _HARMFUL.sub(lambda found: ascii(found[0])[1:-1], text)


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.category(char) in ("Mn", "Me", "Cf") else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )


def columns(text: str, start: int, end: int) -> str:
    """What lies between two screen columns. Half of a wide character becomes a space."""
    if text.isascii():
        return text[start:end]
    kept, at = [], 0
    for char in text:
        after = at + width_of(char)
        if start <= at and after <= end:
            kept.append(char)
        elif at < end and after > start:
            kept.append(" ")
        at = after
    return "".join(kept)


def shortened(text: str, most: int, keep_end: bool = False, dots: str = "…") -> str:
    """Harmless, and at most `most` columns wide."""
    text = harmless(text.replace("\t", "    "))
    width, room = width_of(text), most - len(dots)
    if width <= most:
        return text
    return dots + columns(text, width - room, width) if keep_end else columns(text, 0, room) + dots


def wrap(text: str, first: int, rest: int) -> list[str]:
    """Lines of at most `first`, then `rest`, columns. Words and short code in backticks stay whole."""
    lines, room = [""], first
    for word in _WORD.findall(harmless(" ".join(text.split()))):
        if lines[-1] and width_of(word) + 1 > room:
            lines.append("")
            room = rest
        word = f" {word}" if lines[-1] else word
        lines[-1] += word
        room -= width_of(word)
    return lines


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def joined(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))

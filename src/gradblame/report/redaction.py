"""Takes what may be secret out of a report or a recording, before it is written to a file that people share.

Any string may be an access token. So the program's arguments, string literals and comments are all hidden, except for
those that are known to be harmless. Doing it twice changes nothing more.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache
from itertools import groupby
from typing import Any, TypeVar

from gradblame.report.model import PROCESSES, Unchecked

_T = TypeVar("_T")

# Stands for one or more of the program's arguments.
LEFT_OUT = "..."
_SCRIPT = re.compile(r"[\w./][\w./-]*\.(py|sh)")
_PYTHON = re.compile(r"([\w./-]*/)?python[\d.]*")
_MODULE = re.compile(r"[A-Za-z_][\w.]*")
_PROCESS = re.compile(r"(.*?)((?:, which (?:still runs|was killed))?)", re.DOTALL)

# The closing quote is missing where a line was cut short. The fields of an f-string may hold quotes of their own.
_LITERAL = r"""
    (?P<prefix>(?<!\w)(?i:(?P<formatted>r?[ft]r?)|[rbu]{1,2}))?
    (?P<quote>"{3}|'{3}|"|')
    (?P<body>(?:\\.|(?(formatted)(?:\{\{|\{[^{}]*+\})|(?!))|(?!(?P=quote)).)*+)
    (?P<end>(?P=quote))?
"""
_IN_CODE = re.compile(rf"{_LITERAL} | (?P<comment>\#[^\n]*)", re.VERBOSE | re.DOTALL)
# In a sentence, an apostrophe opens no string, and a comment can only be in quoted code.
_IN_TEXT = re.compile(
    rf"(?!(?<=\w)'|(?<=`)'s\b){_LITERAL} | (?P<comment>(?<=\s)\#\ (?!gradblame:)[^`\#]*+(?:\#[^`]*+)?(?=`))",
    re.VERBOSE | re.DOTALL,
)
_PART_OF_F_STRING = re.compile(r"\{\{|(?P<field>\{[^{}]*+\})|.", re.DOTALL)

# The strings that PyTorch's own functions take, and the equations of einsum and einops.
_PYTORCH_OPTION = re.compile(
    r"""(cpu|cuda|mps|xpu|meta)(:\d+)? | mean|batchmean|sum|none|prod|amax|amin|min|max|fro|nuc|[+-]?inf|nan
    | constant|reflect|replicate|circular|zeros|border|reflection|same|valid|nearest|area|(bi|tri)?linear|bicubic
    | floor|trunc|tanh|sigmoid|gelu|(leaky_)?relu|fan_in|fan_out|ij|xy|ortho|forward|backward|gloo|nccl|b?float\d\d
    | [a-zA-Z,.()\ ]{1,60}->[a-zA-Z,.()\ ]{0,60} | \W{0,3}""",
    re.VERBOSE,
)
# `loss`, `lossD`, `G_A`, `encoder.layer1.0.conv2d` or `train/loss`.
_WORD = r"(?:[A-Z]?[a-z]{1,14}(?:[A-Z][a-z]{2,14}|[A-Z])?|[A-Z]{1,4})?(?:\d{1,3}[a-z]?)?"
_NAME = re.compile(rf"{_WORD}(?:[_./]{_WORD}){{0,7}}")
_BEFORE_NAME = re.compile(
    r"(?:(?:^|[\w\])`])\[|\.(?:get|pop|setdefault|log|register_\w+)\(|\b(?:get|set|has)attr\([\w.]+,)\s*$"
)
_BEFORE_KEY, _AFTER_KEY = re.compile(r"(?:^|[{,])\s*$"), re.compile(r"\s*:")
_IN_KEY = re.compile(r"""\[["'][^"']*$""")
_URL_REST = re.compile(r"(?<=://)[^\s`'\"]+")
_LONG_WORD, _SYLLABLE = re.compile(r"[A-Za-z\d]{24,}"), re.compile(r"[A-Z]?[a-z]+|[A-Z]|\d+")
# An error's text may be the program's own, with anything in it. Only words like PyTorch's are kept.
_ERROR = "PyTorch says: "
_ERROR_WORD = re.compile(
    r"_{0,2}[a-z]{1,16}(_[a-z]{1,16}){0,5}_{0,2}|([A-Z][a-z]{2,15}){1,7}\d?|[A-Z][a-z]?|[A-Z]{2,5}|\d{1,7}"
    r"|(b?float|u?int|complex)\d+|[A-Za-z_]{1,16}\dd|PyTorch"
)
_SHORTEST_SECRET = 6
# The names of folders, as in `PATH`, are not secret, and may be common words such as `output` or `hidden`.
_PATH = re.compile(r"(/|\./).*|.*\.py")
# File names, and the checksums of `Replica`.
_KEPT_FIELDS = frozenset({"file", "job", "before", "gradients", "after", "versions"})


def values_given_to(program: Sequence[str]) -> set[str]:
    """What the program's arguments and the environment hold. As a dict's key, a password can look like any name."""
    words = [word for word in (*program[1:], *os.environ.values()) if not _PATH.fullmatch(word)]
    return {part for word in words for part in re.findall(r"[\w-]+", word) if len(part) >= _SHORTEST_SECRET}


def redacted(value: _T, given: Collection[str] = ()) -> _T:
    """A copy of a report, a recording or a part of one. A field that is added later is treated as text.

    `given` comes from `values_given_to`.
    """
    result: Any = value
    if isinstance(value, str):
        result = redacted_text(_without(given, value) if given else value)
    elif isinstance(value, list) and value and not isinstance(value[0], int | float):
        result = [redacted(item, given) for item in value]
    elif isinstance(value, Unchecked) and value.what == PROCESSES:
        result = replace(value, names=[_redacted_process(name) for name in value.names])
    elif is_dataclass(value) and not isinstance(value, type):
        new = {field.name: _redacted_field(field.name, getattr(value, field.name), given) for field in fields(value)}
        if new.get("code") and new.get("end_column"):
            # An underline that ran to the end of the line included its comment.
            new["end_column"] = min(new["end_column"], len(new["code"]))
        result = replace(value, **new)
    return result  # type: ignore[no-any-return]


def _redacted_field(name: str, value: Any, given: Collection[str]) -> Any:
    if name == "program":
        return without_arguments(value)
    if name == "code" and value is not None:
        return redacted_code(value)
    return value if name in _KEPT_FIELDS else redacted(value, given)


def _without(given: Collection[str], text: str) -> str:
    """Hides the `given` words in keys and errors. Elsewhere `--part encoder` must not hide the module `encoder`."""

    def hide(word: re.Match[str]) -> str:
        if word[0] not in given:
            return word[0]
        is_key = _IN_KEY.search(text, max(word.start() - 200, 0), word.start())
        is_attribute = text.endswith(".", 0, word.start()) and not _NAME.fullmatch(word[0])
        return _stars(word) if is_key or is_attribute or text.startswith(_ERROR) else word[0]

    return re.sub(r"[\w-]+", hide, text)


def without_arguments(program: Sequence[str]) -> list[str]:
    """What was started, and the script or module that a launcher was given: `-- torchrun ... train.py ...`."""
    start = 2 if program and program[0] in ("-m", "--") else 1
    words, is_launcher = list(program[:start]), start == 2
    for position, word in enumerate(program[start:], start):
        following = program[position + 1] if position + 1 < len(program) else ""
        names_module = word == "-m" and _PYTHON.fullmatch(program[position - 1]) and _MODULE.fullmatch(following)
        is_target = words[-1] == "-m" or _SCRIPT.fullmatch(word)
        is_kept = is_launcher and (is_target or names_module or _PYTHON.fullmatch(word))
        is_launcher = is_launcher and not is_target
        words.append(word if is_kept else LEFT_OUT)
    return [word for word, _ in groupby(words)]


def process_name(command: Sequence[str]) -> str:
    """`python train.py ...`. A process that has set its title has its whole command line in the first word."""
    name, *others = command[0].split() or [""]
    return " ".join(without_arguments(["--", name.rpartition("/")[2], *others, *command[1:]])[1:])


def _redacted_process(name: str) -> str:
    """The first release saved whole command lines."""
    found = _PROCESS.fullmatch(name)
    assert found is not None
    return process_name([found[1]]) + found[2]


@lru_cache(maxsize=1024)
def redacted_code(code: str) -> str:
    """Each hidden character becomes a `*`, so that columns stay true."""
    if any(each["quote"] in ('"""', "'''") and not each["end"] for each in _IN_CODE.finditer(code)):
        # One line doesn't show on which side of these quotes the string lies.
        return re.sub(r"\S", "*", code)
    return _IN_CODE.sub(_redacted_piece, code).rstrip()


@lru_cache(maxsize=1024)
def redacted_text(text: str) -> str:
    """For a name, an expression, or a sentence that may quote them."""
    text = _LONG_WORD.sub(_stars_if_random, _URL_REST.sub(_stars, text))
    if text.startswith(_ERROR):
        return re.sub(r"\w+", lambda word: word[0] if _ERROR_WORD.fullmatch(word[0]) else _stars(word), text)
    return _IN_TEXT.sub(_redacted_piece, text)


def _redacted_piece(found: re.Match[str]) -> str:
    if found["comment"]:
        return ""
    body = found["body"]
    if found["end"] and (_PYTORCH_OPTION.fullmatch(body) or _is_name(found)):
        return found[0]
    if found["formatted"]:
        body = _PART_OF_F_STRING.sub(lambda part: redacted_code(part[0]) if part["field"] else _stars(part), body)
    else:
        body = "*" * len(body)
    return f"{found['prefix'] or ''}{found['quote']}{body}{found['end'] or ''}"


def _is_name(found: re.Match[str]) -> bool:
    """As in `batch["image"]` and `{"loss": loss}`. The same word is hidden where it is a value or an argument."""
    before = found.string[max(found.start() - 60, 0) : found.start()]
    is_key = _BEFORE_KEY.search(before) and _AFTER_KEY.match(found.string, found.end())
    return bool((is_key or _BEFORE_NAME.search(before)) and _NAME.fullmatch(found["body"]))


def _stars_if_random(word: re.Match[str]) -> str:
    """`ScaledDotProductAttentionBackward0` is made of words; a token changes case or to digits every few letters."""
    return _stars(word) if len(word[0]) < 3.5 * len(_SYLLABLE.findall(word[0])) else word[0]


def _stars(found: re.Match[str]) -> str:
    return "*" * len(found[0])

"""Reports to JSON and back, following the dataclasses' type hints, so that a new field needs no code here."""

from __future__ import annotations

import json
import re
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from gradblame.report.kinds import Kind
from gradblame.report.model import SCHEMA, Report, Role
from gradblame.report.picture import Picture
from gradblame.report.remedies import Remedy

_ACTIONS = {re.sub(r"(?<=.)(?=[A-Z])", "-", kind.__name__).lower(): kind for kind in get_args(Remedy)}
_ACTION_OF = {kind: action for action, kind in _ACTIONS.items()}
_NOUNS = {str: "a string", int: "a whole number", float: "a number", bool: "true or false"}


class ReportError(ValueError):
    """A report that can't be read or written. Its text is one line, fit to show."""


def to_json(report: Report) -> str:
    return json.dumps({"schema": report.schema, **encoded(report)}, indent=1) + "\n"


def from_json(text: str | bytes) -> Report:
    """Keys and remedies that a later release added within this schema are skipped."""
    try:
        data = json.loads(text)
    except RecursionError:
        raise ReportError("not a gradblame report: it is nested too deeply") from None
    except ValueError as error:
        raise ReportError(f"not valid JSON, and perhaps cut short ({error})") from None
    schema = data.get("schema") if isinstance(data, dict) else None
    if type(schema) is not int or not 0 < schema < 1_000_000:
        raise ReportError("not a gradblame report: it has no schema number")
    if schema > SCHEMA:
        raise ReportError(
            f"written by a newer gradblame (schema {schema}; this one reads {SCHEMA}); upgrade gradblame to read it"
        )
    report: Report = decoded(Report, data, "report")
    return report


def encoded(value: Any) -> Any:
    if is_dataclass(value):
        tag = {"action": _ACTION_OF[type(value)]} if type(value) in _ACTION_OF else {}
        return tag | {field.name: encoded(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, list | tuple):
        return [encoded(item) for item in value]
    return value


def decoded(hint: Any, value: Any, where: str) -> Any:
    if hint in _NOUNS:
        if type(value) is not hint and (hint, type(value)) != (float, int):
            raise _wrong(where, _NOUNS[hint])
        if hint is int and abs(value) >= 2**63:
            raise _wrong(where, "a smaller number")
        return value
    if hint == Remedy:
        action = decoded(str, value.get("action") if isinstance(value, dict) else None, f"{where}.action")
        return _instance(_ACTIONS[action], value, where) if action in _ACTIONS else MISSING
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in (Kind, Role):
        # A later release may have added some.
        return decoded(str, value, where)
    if origin is Literal:
        if value not in arguments:
            raise _wrong(where, f"one of {', '.join(arguments)}")
        return value
    if origin in (Union, UnionType):
        (other,) = (argument for argument in arguments if argument is not NoneType)
        return None if value is None else decoded(other, value, where)
    if origin in (list, tuple):
        if not isinstance(value, list):
            raise _wrong(where, "a list")
        items = (decoded(arguments[0], item, f"{where}[{index}]") for index, item in enumerate(value))
        return origin(item for item in items if item is not MISSING)
    if origin is dict:
        if not isinstance(value, dict):
            raise _wrong(where, "an object")
        return {key: decoded(arguments[1], item, f"each of {where}") for key, item in value.items()}
    return _instance(hint, value, where)


def _instance(kind: type, value: Any, where: str) -> Any:
    if not isinstance(value, dict):
        raise _wrong(where, "an object")
    given = {}
    for name, hint, required in _keys(kind):
        if name in value:
            given[name] = decoded(hint, value[name], f"{where}.{name}")
        elif required:
            raise _wrong(f"{where}.{name}", "present")
    made = kind(**given)
    if isinstance(made, Picture):
        ends = (end for arrow in made.arrows for end in (arrow.source, arrow.target))
        if not all(0 <= end < len(made.boxes) for end in ends):
            raise _wrong(f"{where}.arrows", "between its boxes")
    return made


@cache
def _keys(kind: type) -> list[tuple[str, Any, bool]]:
    hints = get_type_hints(kind)
    return [(key.name, hints[key.name], key.default is key.default_factory is MISSING) for key in fields(kind)]


def _wrong(where: str, expected: str) -> ReportError:
    return ReportError(f"not a valid report: {where.removeprefix('report.')} should be {expected}")

"""Which statements differ between two programs, and which of those lead to a given line."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import partial
from itertools import zip_longest

from gradblame.compare.recording import Line, RecordedSource, Statement
from gradblame.graph.search import breadth_first


@dataclass(frozen=True)
class Edit:
    """A statement that was changed, added or removed."""

    source: RecordedSource
    old: Statement | None
    new: Statement | None
    # The new statement; for one that was removed, that which now stands in its place.
    place: Statement


def statement_at(statements: Iterable[Statement], line: int) -> Statement | None:
    return next((each for each in reversed([*statements]) if each.line <= line <= each.last_line), None)


def leading_to(starts: Iterable[Statement], statements: Iterable[Statement]) -> dict[Statement, int]:
    """The starts, and the statements that set what they use, and so on; each with its rank, the nearest first."""
    setters = defaultdict(list)
    for statement in statements:
        for name in statement.sets:
            setters[name].append(statement)
    found = breadth_first(starts, lambda statement: [each for name in statement.uses for each in setters.pop(name, ())])
    return {statement: rank for rank, statement in enumerate(found)}


def behind(lines: Iterable[Line], sources: Sequence[RecordedSource]) -> dict[Statement, int]:
    files = {source.file: source.statements for source in sources}
    starts = (statement_at(files.get(line.file, ()), line.line) for line in dict.fromkeys(lines))
    return leading_to(filter(None, starts), (each for statements in files.values() for each in statements))


def edits_between(olds: Sequence[RecordedSource], news: Sequence[RecordedSource]) -> Iterator[Edit]:
    names = {new.file for new in news}
    gone = [old for old in olds if old.file not in names]
    for new in news:
        # A file may have been moved or renamed, if most of its statements are the same.
        alike = [old for old in olds if old.file == new.file]
        alike = alike or [old for old in gone if 2 * _shared(new, old) > len(new.statements)]
        if alike and new.statements:
            yield from _edits(max(alike, key=partial(_shared, new)), new)


def _shared(source: RecordedSource, other: RecordedSource) -> int:
    forms = {each.form for each in other.statements}
    return sum(each.form in forms for each in source.statements)


def _edits(before: RecordedSource, source: RecordedSource) -> Iterator[Edit]:
    olds, news = before.statements, source.statements
    matcher = SequenceMatcher(None, [each.form for each in olds], [each.form for each in news], autojunk=False)
    for tag, old_start, old_end, start, end in matcher.get_opcodes():
        for old, new in zip_longest(olds[old_start:old_end], news[start:end]):
            if tag != "equal" or (old.code and new.code and old.code != new.code):
                yield Edit(source, old, new, new or news[min(end, len(news) - 1)])

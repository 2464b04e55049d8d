"""Positions in running code. They are cheap to take, and resolved to lines only when a report needs them."""

from __future__ import annotations

import dis
import os
from collections.abc import Iterable
from functools import cached_property
from itertools import islice, takewhile
from types import CodeType, FrameType, TracebackType

from gradblame.report.remedies import Span
from gradblame.source.files import SourceFile
from gradblame.source.ownership import Owner, Ownership

# The name of gradblame's frames that forward a watched call with its caller's file and line.
STAND_IN = "<gradblame stand-in>"
# Only code that `torch.compile` has rewritten uses such names. Its line numbers are wrong, so its caller's is used.
_COMPILED = ("__compiled_fn", "__resume_at", "torch_dynamo_resume_in")
# Programs that generate code or recurse without end must not grow the tables for ever.
_MOST_ENTRIES = 50_000
_PRECALL = dis.opmap.get("PRECALL")


class Site:
    """One instruction. A `Locator` makes each only once, so sites compare by identity."""

    def __init__(self, code: CodeType, offset: int, file: SourceFile) -> None:
        self.code = code
        self.offset = offset
        self.file = file

    @cached_property
    def position(self) -> tuple[int | None, int | None, int | None, int | None]:
        """Line, end line, column and end column, the columns in UTF-8 bytes."""
        return next(islice(self.code.co_positions(), max(self.offset, 0) // 2, None), (None, None, None, None))

    @property
    def line(self) -> int:
        return self.position[0] or self.code.co_firstlineno

    @property
    def has_source(self) -> bool:
        return self.file.is_source_of(self.code)

    @property
    def span(self) -> Span:
        _, end_line, column, end_column = self.position
        end_line = end_line or self.line
        start, end = self.file.characters(self.line, column or 0), self.file.characters(end_line, end_column or 0)
        return Span(self.file.name, self.line, start, end_line, end)

    def __repr__(self) -> str:
        return f"<{self.file.name}:{self.line}>"


class CallStack:
    """The calls that led to a site. Like sites, stacks compare by identity."""

    __slots__ = ("calls", "frames", "inner", "library", "whole")

    def __init__(self, frames: tuple[Site, ...], library: Site | None, whole: bool) -> None:
        # The user's calls and the libraries', outermost first; a training framework's are left out.
        self.frames = frames
        # The user's alone, and the libraries' beneath the last of those.
        self.calls = tuple(site for site in frames if not site.file.in_library)
        self.inner = tuple(takewhile(lambda site: site.file.in_library, reversed(frames)))[::-1]
        # The innermost line of a library or a framework beneath the user's last call.
        self.library = library
        # False if the stack starts at the user's innermost call, and leaves out its callers.
        self.whole = whole

    @property
    def origin(self) -> Site | None:
        """The innermost line, whether the user's or a library's."""
        return self.frames[-1] if self.frames else None

    @property
    def all_spans(self) -> list[Span]:
        return [site.span for site in self.frames]

    def is_same_call(self, other: CallStack) -> bool:
        """As far as both were recorded."""
        if self.whole and other.whole:
            return self is other
        return self.site is other.site and self.origin is other.origin

    def way_into(self, file: SourceFile) -> Site | None:
        """The user's last call before the stack enters a library's file."""
        before = takewhile(lambda site: site.file is not file, self.frames)
        return next((site for site in reversed(list(before)) if not site.file.in_library), None)

    @property
    def site(self) -> Site | None:
        return self.calls[-1] if self.calls else None

    @property
    def spans(self) -> list[Span]:
        return [site.span for site in self.calls]

    def __repr__(self) -> str:
        return f"CallStack{self.calls}"


class _Code:
    """What is known of one code object. Holding the object keeps its id from being reused."""

    __slots__ = ("code", "is_library", "is_shown", "is_user", "sites")

    def __init__(self, code: CodeType, owner: Owner) -> None:
        self.code = code
        self.is_user = owner is Owner.USER
        self.is_library = owner in (Owner.LIBRARY, Owner.FRAMEWORK)
        self.is_shown = owner in (Owner.USER, Owner.LIBRARY)
        self.sites: dict[int, Site] = {}


class Locator:
    """Turns frames into sites and stacks. Keyed by `id(code)`, as hashing a code object is slow."""

    def __init__(self, ownership: Ownership | None = None, start_folder: str | None = None) -> None:
        self.ownership = ownership or Ownership()
        self.files: dict[str, SourceFile] = {}
        self.codes: dict[int, _Code] = {}
        self._stacks: dict[tuple[object, ...], CallStack] = {}
        self._start_folder = start_folder or os.getcwd()

    def learn(self, code: CodeType) -> _Code:
        if len(self.codes) > _MOST_ENTRIES:
            self.codes.clear()
        is_generated = any(name.startswith((STAND_IN, *_COMPILED)) for name in (code.co_name, *code.co_names))
        owner = Owner.PLUMBING if is_generated else self.ownership.of(code.co_filename)
        known = self.codes[id(code)] = _Code(code, owner)
        return known

    def is_user(self, code: CodeType) -> bool:
        return (self.codes.get(id(code)) or self.learn(code)).is_user

    def is_program(self, code: CodeType) -> bool:
        """Whether the code is the user's or a library's, and not PyTorch's, a training framework's or ours."""
        return (self.codes.get(id(code)) or self.learn(code)).is_shown

    def file(self, filename: str) -> SourceFile:
        if filename not in self.files:
            in_library = self.ownership.of(filename) in (Owner.LIBRARY, Owner.FRAMEWORK)
            self.files[filename] = SourceFile(filename, self._start_folder, in_library)
        return self.files[filename]

    def user_files(self) -> list[SourceFile]:
        return [file for name, file in list(self.files.items()) if self.ownership.of(name) is Owner.USER]

    def site(self, code: CodeType, offset: int) -> Site:
        sites = (self.codes.get(id(code)) or self.learn(code)).sites
        site = sites.get(offset)
        if site is None:
            usual = _usual_offset(code, offset)
            site = sites[usual] = sites[offset] = sites.get(usual) or Site(code, usual, self.file(code.co_filename))
        return site

    def stack(self, frame: FrameType | None, whole: bool = True) -> CallStack:
        """The calls that led to `frame`. It runs for every traced operation, so it must stay fast."""
        codes = self.codes
        sites: list[Site] = []
        library, kept = None, 0
        while frame is not None:
            code = frame.f_code
            known = codes.get(id(code)) or self.learn(code)
            if known.is_user:
                sites.append(known.sites.get(frame.f_lasti) or self.site(code, frame.f_lasti))
                if not whole:
                    break
                kept = len(sites)
            elif known.is_library:
                if known.is_shown:
                    sites.append(known.sites.get(frame.f_lasti) or self.site(code, frame.f_lasti))
                if library is None and not kept:
                    library = self.site(code, frame.f_lasti)
            frame = frame.f_back
        if kept:
            # Whatever started the user's code, such as pytest or a notebook's kernel, is not the program.
            del sites[kept:]
        return self._stacks.get((library, whole, *sites)) or self._stack_of(sites, library, whole)

    def stack_of_error(self, traceback: TracebackType | None) -> CallStack:
        """The calls that led to an exception, as far as its traceback goes."""
        sites: list[Site] = []
        library = None
        for entry in entries(traceback):
            code = entry.tb_frame.f_code
            if self.is_user(code) or (sites and self.is_program(code)):
                sites.insert(0, self.site(code, entry.tb_lasti))
            if self.is_user(code):
                library = None
            elif self.codes[id(code)].is_library:
                library = self.site(code, entry.tb_lasti)
        return self._stack_of(sites, library, True)

    def stack_of_site(self, site: Site) -> CallStack:
        return self._stack_of([site], None, False)

    def _stack_of(self, inside_out: list[Site], library: Site | None, whole: bool) -> CallStack:
        key = library, whole, *inside_out
        if key not in self._stacks and len(self._stacks) > _MOST_ENTRIES:
            self._stacks.clear()
        return self._stacks.setdefault(key, CallStack(tuple(reversed(inside_out)), library, whole))


def _usual_offset(code: CodeType, offset: int) -> int:
    """Once code is warm, Python 3.11 calls builtins from the PRECALL before their CALL. It is still the same call."""
    if offset < 0 or code.co_code[offset] != _PRECALL:
        return offset
    return offset + 2 * code.co_code[offset::2].index(dis.opmap["CALL"])


def entries(traceback: TracebackType | None) -> Iterable[TracebackType]:
    while traceback is not None:
        yield traceback
        traceback = traceback.tb_next


def frames_from(frame: FrameType | None) -> Iterable[FrameType]:
    """The frame and its callers, innermost first."""
    while frame is not None:
        yield frame
        frame = frame.f_back

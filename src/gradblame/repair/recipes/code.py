"""Questions about syntax, and small edits, that several recipes share."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, count, takewhile

from gradblame.compat.operations import DRAWS, Ops
from gradblame.repair.drafts import Project
from gradblame.repair.edits import Decorate, Edit, Insert, Replace
from gradblame.report.remedies import Span
from gradblame.source.flow import nodes_in
from gradblame.source.syntax import SourceNode, callee_name, is_reference, targets_of, without_subscripts

SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr)
GROWING = ("append", "appendleft", "extend", "insert", "add", "update", "setdefault")
_DRAWS = Ops("sample rsample next Parameter", DRAWS)
_ATOMS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)


def statement_at(project: Project, span: Span) -> SourceNode:
    """The statement around a span; for an `elif`, the `if` that it continues."""
    statement = project.piece(span).statement
    while (statement.file.line(statement.line) or "").lstrip().startswith("elif"):
        parent = statement.file.parents[statement.node]
        if not (isinstance(statement.node, ast.If) and isinstance(parent, ast.If)):
            break
        statement = statement.at(parent)
    return statement


def statements_at(project: Project, spans: Iterable[Span]) -> list[SourceNode]:
    return list(dict.fromkeys(statement_at(project, span) for span in spans))


def parent_of(piece: SourceNode) -> ast.AST:
    return piece.file.parents[piece.node]


def block_of(statement: SourceNode) -> list[SourceNode]:
    """The statement and its siblings."""
    for _, body in ast.iter_fields(parent_of(statement)):
        if isinstance(body, list) and statement.node in body:
            return [statement.at(node) for node in body]
    return [statement]


def enclosing(piece: SourceNode) -> list[SourceNode]:
    """The statements around the piece within its function, innermost first."""
    inside = takewhile(lambda node: node is not piece.scope, piece.around())
    return [piece.at(node) for node in inside if isinstance(node, ast.stmt)]


def side_by_side(one: SourceNode, other: SourceNode) -> tuple[SourceNode, SourceNode] | None:
    """The statements around the two that lie in one block, the innermost such."""
    return next(((a, b) for a in enclosing(one) for b in enclosing(other) if b in block_of(a)), None)


def between(first: SourceNode, last: SourceNode) -> list[SourceNode]:
    block = block_of(first)
    return block[block.index(first) + 1 : block.index(last)]


def following(statement: SourceNode) -> list[SourceNode]:
    block = block_of(statement)
    return block[block.index(statement) + 1 :]


def preceding(statement: SourceNode) -> list[SourceNode]:
    block = block_of(statement)
    return block[: block.index(statement)]


def contains(outer: ast.AST, piece: SourceNode) -> bool:
    return outer in piece.around()


def can_be_followed(statement: SourceNode) -> bool:
    return not isinstance(statement.node, ast.Return | ast.Raise | ast.Break | ast.Continue)


def class_of(piece: SourceNode) -> ast.ClassDef | None:
    return next((node for node in piece.around() if isinstance(node, ast.ClassDef)), None)


def parsed(text: str) -> ast.expr | None:
    try:
        return ast.parse(text, mode="eval").body
    except SyntaxError:
        return None


def normalised(text: str) -> str:
    """An expression without its own spacing and quotes, so that two can be compared."""
    node = parsed(text)
    return ast.unparse(node) if node else text


def references(node: ast.AST) -> Iterator[ast.expr]:
    """Names, attributes and items, with their prefixes: `a.b[0]`, `a.b` and `a`."""
    return (each for each in ast.walk(node) if isinstance(each, ast.expr) and is_reference(each))


def reads(node: ast.AST) -> set[str]:
    found = {ast.unparse(each) for each in references(node) if isinstance(getattr(each, "ctx", None), ast.Load)}
    return found | {ast.unparse(each.target) for each in ast.walk(node) if isinstance(each, ast.AugAssign)}


def assigns(node: ast.AST) -> set[str]:
    """What the statement, or one inside it, binds or fills."""
    found = {ast.unparse(without_subscripts(target)) for each in ast.walk(node) for target in targets_of(each)}
    return found | {receiver for each in ast.walk(node) if (receiver := method_call(each, *GROWING))}


def mentions(piece: SourceNode, name: str) -> list[SourceNode]:
    """Where the piece reads the name, in the order of the text."""
    wanted = normalised(name)
    found = [
        piece.at(each)
        for each in references(piece.node)
        if isinstance(getattr(each, "ctx", None), ast.Load) and ast.unparse(each) == wanted
    ]
    return sorted(found, key=lambda each: (each.line, each.node.col_offset))


def method_call(node: ast.AST, *names: str) -> str | None:
    """`optimizer`, for the statement or expression `optimizer.step()` and the name `step`."""
    node = node.value if isinstance(node, ast.Expr) else node
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in names:
        return ast.unparse(node.func.value)
    return None


def is_pass(node: ast.AST) -> bool:
    return callee_name(node) in ("backward", "grad")


def draws(node: ast.AST) -> bool:
    """Whether running it again would give other values, as `torch.randn(3)` or `next(loader)` would."""
    return any(callee_name(each) in _DRAWS for each in ast.walk(node))


def bound_in(scope: ast.AST) -> set[str]:
    """The names that a function or module binds itself."""
    return set(filter(None, map(_binding, nodes_in(scope))))


def bound_names(piece: SourceNode) -> set[str]:
    """Every name that the piece's file binds anywhere."""
    return set(filter(None, map(_binding, piece.file.parents)))


def _binding(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name) | ast.ClassDef(name):
            return name
        case ast.alias(name, alias):
            return alias or name.partition(".")[0]
    return None


def free_name(piece: SourceNode, *wishes: str) -> str:
    """A name that the file does not use yet."""
    taken = bound_names(piece)
    return next(name for name in chain(wishes, (f"{wishes[0]}{n}" for n in count(2))) if name not in taken)


def importing(piece: SourceNode, line: str = "import torch") -> list[Edit]:
    """The edit that adds an import to the piece's file, unless the file has it."""
    tree = piece.file.tree
    wanted = ast.parse(line).body[0] if line else None
    if not tree or not isinstance(wanted, ast.Import | ast.ImportFrom):
        return []
    if set(map(_binding, wanted.names)) <= bound_in(tree) | bound_in(piece.scope):
        return []
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom) and node.lineno < piece.line]
    if imports or ast.get_docstring(tree) is not None:
        return [Insert(piece.at((imports or tree.body[:1])[-1]), line)]
    return [Insert(piece.at(tree.body[0]), line, after=False)]


def decorating(function: SourceNode, decorator: str) -> Edit:
    """The edit that adds a decorator below those that the function has."""
    assert isinstance(function.node, ast.FunctionDef)
    return Decorate(function, (*(function.at(each).text for each in function.node.decorator_list), decorator))


def importing_for(piece: SourceNode, new_code: str) -> list[Edit]:
    """The edit that adds `import torch`, if the new code needs it."""
    return importing(piece) if "torch." in new_code else []


def calls_to(name: str, project: Project) -> list[SourceNode]:
    return [each for each in project.nodes() if callee_name(each.node) == name]


def at_start(span: Span) -> Span:
    return replace(span, end_line=span.line, end_column=span.column)


def at_end(span: Span) -> Span:
    return replace(span, line=span.end_line, column=span.end_column)


def gap(before: Span, after: Span) -> Span:
    return Span(before.file, before.end_line, before.end_column, after.line, after.column)


def text_at(piece: SourceNode, span: Span) -> str:
    lines = piece.file.lines[span.line - 1 : span.end_line]
    lines[-1] = lines[-1][: span.end_column]
    return "\n".join(lines)[span.column :]


def span_of(piece: SourceNode, node: ast.expr | ast.keyword) -> Span:
    return piece.at(node).span  # type: ignore[arg-type]


def suffixed(piece: SourceNode, suffix: str) -> list[Edit]:
    """Append a method call, with brackets where the expression needs them."""
    if isinstance(piece.node, _ATOMS):
        return [Replace(at_end(piece.span), suffix)]
    return [Replace(at_start(piece.span), "("), Replace(at_end(piece.span), ")" + suffix)]


def keyword_of(call: ast.AST, name: str) -> ast.keyword | None:
    return next((each for each in getattr(call, "keywords", ()) if each.arg == name), None)


def with_keyword(call: SourceNode, name: str, value: str) -> list[Edit]:
    assert isinstance(call.node, ast.Call)
    if present := keyword_of(call.node, name):
        return [Replace(span_of(call, present.value), value)]
    closing = replace(at_end(call.span), column=call.span.end_column - 1, end_column=call.span.end_column - 1)
    given: list[ast.expr | ast.keyword] = [*call.node.args, *call.node.keywords]
    if not given:
        return [Replace(closing, f"{name}={value}")]
    last = span_of(call, max(given, key=lambda node: (node.lineno, node.col_offset)))
    rest = [line.partition("#")[0] for line in text_at(call, gap(last, closing)).split("\n")]
    if ")" not in "".join(rest):
        return [Replace(at_end(last), f", {name}={value}")]
    # The last argument has brackets of its own.
    return [Replace(closing, f"{' ' if ',' in ''.join(rest) else ', '}{name}={value}")]


def without_argument(call: SourceNode, argument: ast.expr | ast.keyword) -> list[Edit]:
    """Take out an argument and its comma, and leave the comments and brackets around it."""
    assert isinstance(call.node, ast.Call)
    span = span_of(call, argument)
    before = (call.file.line(span.line) or "")[: span.column]
    after = (call.file.line(span.end_line) or "")[span.end_column :]
    if after.lstrip().startswith(","):
        rest = after.lstrip()[1:].lstrip()
        if not rest and not before.strip():
            return [Replace(Span(span.file, span.line, 0, span.end_line + 1, 0), "")]
        start = span.column if rest or not before.strip() else len(before.rstrip())
        return [Replace(replace(span, column=start, end_column=span.end_column + len(after) - len(rest)), "")]
    if before.rstrip().endswith(","):
        return [Replace(replace(span, column=len(before.rstrip()) - 1), "")]
    return [Replace(span, "")]


def attributes(names: Iterable[str]) -> set[str]:
    """`h` for `h` and for `self.cell.h`."""
    return {name.rpartition(".")[2] for name in names}


def line_of(piece: SourceNode) -> str:
    return f"{piece.file.name}:{piece.line}"


def short(piece: SourceNode) -> str:
    return f"`{piece.quote}`" if _is_short(piece) else placed(piece)


def placed(piece: SourceNode) -> str:
    return f"`{piece.quote}` at {line_of(piece)}" if _is_short(piece) else f"the code at {line_of(piece)}"


def _is_short(piece: SourceNode) -> bool:
    return piece.quote is not None and "\n" not in piece.quote

"""Whether the code in a finding's advice uses only names that exist at the line for which it is given."""

import ast
import builtins
import re

from gradblame.repair.recipes.code import bound_in

# "use `h.detach()` on line 9", "on line 9, write `h.exp()`" and "on line 9 out of place: `h = h + x`".
_FORMS = (
    r"(?:use|keep|put|call) `(?P<code>[^`]+)`[^`]*?(?:`\.item\(\)`[^`]*?)? (?:on|before) line (?P<line>\d+)(?!\d| of)",
    r"on line (?P<line>\d+)(?:, write| out of place:(?: put)?) `(?P<code>[^`]+)`",
)


def unknown_names(finding, files):
    """Each name with its line. `files` has the program's source by file name."""
    unknown = []
    for found in (each for text in finding.help for form in _FORMS for each in re.finditer(form, text)):
        line = int(found["line"])
        # Advice gives no file for the user's own lines, so any of the story's files may have it.
        sources = [files[event.file] for event in finding.events if event.file in files and not event.in_library]
        known = {name for source in sources for name in _names_at(source, line)} | {"torch", *dir(builtins)}
        unknown += [(name, line) for name in sorted(_names_in(found["code"]) - known)]
    return unknown


def _names_in(code):
    try:
        return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    except SyntaxError:
        return set()


def _names_at(source, line):
    tree = ast.parse(source)
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return bound_in(tree).union(*(bound_in(each) for each in functions if each.lineno <= line <= each.end_lineno))

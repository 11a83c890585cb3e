"""Objects whose pickles hold their own source, so that they load where this package is not installed.

Source runs under every version of Python, which the bytecode of cloudpickle does not.
"""

import ast
import importlib
import inspect
from collections import defaultdict
from functools import cache
from typing import Any

_PACKAGE = "streamsvm."
_NEW = "exec(source, scope := {'__name__': '__main__', 'source': source}) or scope['Portable']()"
_SUBCLASS = """
class {name}({module}()["{name}"]):
    def __reduce__(self):
        return eval, ({new!r}, dict(source=source)), vars(self)

Portable = {name}
"""


def portable(kind: type, **attributes: Any) -> Any:
    """An instance of a class that takes no arguments. The attributes must be of no class of this package."""
    instance = eval(_NEW, {"source": _source(kind.__module__, kind.__name__)})
    vars(instance).update(attributes)
    return instance


@cache
def _source(module: str, name: str) -> str:
    """A class and the top-level statements that it needs. Each module is a function that returns its names."""
    needed: dict[str, set[ast.stmt]] = defaultdict(set)
    _gather(module, name, needed)
    lines = ["import functools"]
    for own, statements in needed.items():
        function: Any = ast.parse(f"@functools.cache\ndef {_function(own)}(): return locals()").body[0]
        function.body[:0] = [_linked(one) for one in _statements(own) if one in statements]
        lines.append(ast.unparse(function))
    return "\n\n".join([*lines, _SUBCLASS.format(name=name, module=_function(module), new=_NEW)])


def _gather(module: str, name: str, needed: dict[str, set[ast.stmt]]) -> None:
    for statement in _statements(module):
        if name in _defined(statement) and statement not in needed[module]:
            needed[module].add(statement)
            if origin := _origin(statement):
                _gather(*origin, needed)
            for used in (node.id for node in ast.walk(statement) if isinstance(node, ast.Name)):
                _gather(module, used, needed)


@cache
def _statements(module: str) -> list[ast.stmt]:
    """With one name to each import, and without the annotations of functions, which name much that is not used."""
    tree, statements = ast.parse(inspect.getsource(importlib.import_module(module))), list[ast.stmt]()
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    for one in tree.body:
        if isinstance(one, ast.ImportFrom):
            statements += [ast.ImportFrom(one.module, [name], 0) for name in one.names]
        else:
            statements.append(one)
    return statements


@cache
def _defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {one.asname or one.name.partition(".")[0] for one in statement.names}
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _origin(statement: ast.stmt) -> tuple[str, str] | None:
    """The module and the name, for an import from this package."""
    if isinstance(statement, ast.ImportFrom) and statement.module and statement.module.startswith(_PACKAGE):
        return statement.module, statement.names[0].name
    return None


def _linked(statement: ast.stmt) -> ast.stmt:
    if origin := _origin(statement):
        return ast.parse(f"{min(_defined(statement))} = {_function(origin[0])}()[{origin[1]!r}]").body[0]
    return statement


def _function(module: str) -> str:
    return "names_of_" + module.removeprefix(_PACKAGE).replace(".", "_")

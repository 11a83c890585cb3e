"""The command line and the search use the library as any other program would."""

import ast
from pathlib import Path

import streamsvm

NODES = [
    (f"{folder}/{path.name}", node)
    for folder in ("cli", "tuning")
    for path in (Path(streamsvm.__file__).parent / folder).glob("*.py")
    for node in ast.walk(ast.parse(path.read_text()))
]


def test_no_command_uses_another_objects_private_attribute():
    private = [
        (file, ast.unparse(node))
        for file, node in NODES
        if isinstance(node, ast.Attribute) and node.attr[0] == "_" != node.attr[1] and ast.unparse(node.value) != "self"
        if node.attr not in ("_replace", "_asdict")  # a named tuple's public methods
    ]
    assert private == []


def test_public_names_are_not_imported_from_inner_modules():
    inner = [(file, node) for file, node in NODES if isinstance(node, ast.ImportFrom) and node.module != "streamsvm"]
    inner = [(file, node) for file, node in inner if file.startswith("cli/")]
    assert [(file, one.name) for file, node in inner for one in node.names if one.name in streamsvm.__all__] == []

"""Check the import rules between the four packages. Usage: check_imports.py [CHECKOUT]"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

FOLDERS = {
    "batonlog_events": "events",
    "batonlog": "client",
    "batonlog_projections": "projections",
    "batonlog_service": "service",
}

# All that the events package may import. Listing what is pure, not what isn't, means that an
# overlooked way to reach a file, the network, a clock or chance is refused too.
PURE = {
    "__future__", "abc", "base64", "binascii", "bisect", "collections", "contextlib", "copy",
    "dataclasses", "decimal", "difflib", "enum", "fractions", "functools", "graphlib", "hashlib",
    "heapq", "hmac", "itertools", "json", "math", "msgspec", "nacl", "operator", "re", "string",
    "struct", "textwrap", "types", "typing", "unicodedata", "zstandard",
}  # fmt: skip


def objection(package: str, imported: str) -> str | None:
    if imported == package or package == "batonlog_service":
        return None
    if package == "batonlog_events":
        return None if imported in PURE else "it imports only pure modules, and none of ours"
    if imported in FOLDERS and imported != "batonlog_events":
        return "of our packages it imports only batonlog_events"
    if package == "batonlog" and imported == "duckdb":
        return "agents never load DuckDB"
    return None


def imports(file: Path) -> Iterator[tuple[int, str]]:
    """Line and top-level name of each import. Relative ones cannot leave their package."""
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name.partition(".")[0]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.lineno, node.module.partition(".")[0]


def violations(checkout: Path) -> Iterator[str]:
    for package, folder in FOLDERS.items():
        files = sorted((checkout / folder / package).rglob("*.py"))
        if not files:
            yield f"{folder}/{package}: no Python files to check"
        for file in files:
            for line, imported in imports(file):
                if reason := objection(package, imported):
                    place = f"{file.relative_to(checkout)}:{line}"
                    yield f"{place}: {package} may not import {imported}: {reason}"


if __name__ == "__main__":
    found = list(violations(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1]))
    print("\n".join(found) or "The import rules hold.")
    sys.exit(bool(found))

"""Without an optional library, the error says what to install."""

import subprocess
import sys

import pytest


def without(library, code):
    hidden = f"import sys; sys.modules[{library!r}] = None; {code}"
    return subprocess.run([sys.executable, "-c", hidden], capture_output=True, text=True)


def command(*arguments):
    return f"from batonlog_service.cli import main; main({list(arguments)})"


@pytest.mark.parametrize(
    ("library", "module", "requirement"),
    [
        ("langchain_core", "langgraph", "batonlog[langgraph]"),
        ("agents", "openai_agents", "batonlog[openai]"),
        ("opentelemetry", "otel", "batonlog[otel]"),
        ("a2a", "a2a", "batonlog[a2a]"),
        ("pytest", "testing", "pytest"),
    ],
)
def test_an_import_names_its_extra(library, module, requirement):
    done = without(library, f"import batonlog.{module}")
    assert done.stderr.endswith(f"pip install '{requirement}'\n")


@pytest.mark.parametrize("line", ["mcp --as ann", "a2a serve ann", "a2a bridge http://127.0.0.1:0"])
def test_a_command_names_its_extra_and_has_its_help_without_it(line, tmp_path):
    extra, *_ = arguments = [*line.split(), "--data", str(tmp_path)]
    done = without(extra, command(*arguments))
    assert done.returncode == 1
    assert done.stderr == f"batonlog: this needs an extra: pip install 'batonlog[{extra}]'\n"
    assert without(extra, command(*arguments, "--help")).stdout.startswith("Usage:")

"""The docs run, link to what exists, and list all that the reference must."""

import re
import subprocess
import sys
from typing import get_args

import pytest

from batonlog_events.events import EVENT_TYPES
from batonlog_events.protocol import Query
from batonlog_events.verdict import Code
from batonlog_service.cli import main
from checkout import DOCS, ROOT, with_batonlog_on_path

PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
RUNNABLE = re.compile(r"^```(python|sh) run\n(.*?)^```", re.M | re.S)
INTERPRETERS = {"python": [sys.executable, "-c"], "sh": ["bash", "-euc"]}


def page(name):
    return (DOCS / name).read_text()


@pytest.mark.parametrize(
    "path", [path for path in PAGES if RUNNABLE.search(path.read_text())], ids=lambda p: p.name
)
def test_the_marked_snippets_run(path, own, tmp_path):
    env = with_batonlog_on_path(own.env)
    for language, code in RUNNABLE.findall(path.read_text()):
        command = [*INTERPRETERS[language], code]
        done = subprocess.run(
            command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"


def test_links_lead_somewhere_and_every_page_is_linked():
    for path in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", path.read_text()):
            assert (path.parent / target).exists(), f"{path.name} links to {target}"
    assert [p.name for p in PAGES[1:] if f"docs/{p.name}" not in PAGES[0].read_text()] == []


def test_anchors_name_a_heading():
    for path in PAGES:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", path.read_text()):
            text = (path.parent / (name or path.name)).read_text()
            prose = re.sub(r"^```.*?^```", "", text, flags=re.M | re.S)
            headings = re.findall(r"^#+ (.*)", prose.lower(), re.M)
            anchors = {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}
            assert anchor in anchors, f"{path.name} links to {name}#{anchor}"


def test_the_reference_has_every_event_field_code_query_and_command():
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)", page("events.md"), re.M)[::-1])
    for name, kind in EVENT_TYPES.items():
        fields = set(kind.__struct_fields__) - {"id", "trace", "open_points", "sources", "claims"}
        assert fields <= set(re.findall(r"`(\w+)\??`", rows[name])), name
    assert set(get_args(Code)) <= set(re.findall(r"`(\w+)`", page("verdicts.md")))
    assert all(f"`{q.__struct_config__.tag}`" in page("wire-format.md") for q in get_args(Query))
    assert [
        name for name in main.list_commands(None) if f"`{name}" not in page("commands.md")
    ] == []

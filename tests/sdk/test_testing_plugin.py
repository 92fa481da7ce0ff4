"""`batonlog.testing`, as a user's own test suite would use it."""

import subprocess
import sys

USERS_TEST = """
import sys

from batonlog import Agent, Brief, Scope

pytest_plugins = ["batonlog.testing"]

# Made on import, when it still points at another workspace.
mailer = Agent("mailer", roots=["."])

@mailer.handler()
def mail(task):
    task.pin(__file__)
    return task.effect("mail.send", "customer/1", {}, key="k", run=lambda call: "sent")

def test_mail(batonlog_workspace):
    workspace = batonlog_workspace
    workspace.grant("shop", "mail.send", "customer/*", may="delegate")
    workspace.grant("mailer", "mail.send", "customer/*")
    handoff = workspace.client("shop").offer(
        "mailer", Brief("Mail", "Send"), scope=[Scope("mail.send", "customer/1")]
    )
    workspace.crash()
    workspace.run(mailer)
    assert handoff.result(60) == "sent"
    assert workspace.sql("SELECT state FROM handoffs") == [{"state": "completed"}]
    assert Agent("shop").address.folder == workspace.folder
    assert not {"duckdb", "batonlog_service"} & set(sys.modules)
"""


def test_a_user_tests_an_agent_against_a_scratch_workspace(tmp_path):
    (tmp_path / "test_mailer.py").write_text(USERS_TEST)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "--basetemp", "temp"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert "1 passed" in done.stdout, done.stdout + done.stderr
    assert not list(tmp_path.glob("temp/*/running.json")), "the service was left running"

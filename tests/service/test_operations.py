"""Health, readiness, metrics, logs and settings."""

import asyncio
import json
import logging
import shutil
import socket

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.applications import Starlette

from batonlog import Brief
from batonlog_service import logs
from batonlog_service.probes import answer_probes
from batonlog_service.router import enrol
from batonlog_service.web import operations
from batonlog_service.workspace import Fatal, Workspace, write_private
from rig import running_rig, source
from waiting import eventually


def visitor(workspace):
    app = Starlette(routes=operations.routes(workspace))
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")


def samples(text):
    return {
        (sample.name.removeprefix("batonlog_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def test_readiness_follows_the_aggregator_and_the_broker(tmp_path):
    async with running_rig(tmp_path) as rig:
        web = visitor(rig.workspace)

        async def lacks(check):
            answer = await web.get("/readyz")
            return answer.status_code == 503 and not answer.json()[check]

        ready = await web.get("/readyz")
        assert (ready.status_code, ready.json()["projector"]) == (200, False)
        await rig.stop()
        await eventually(lambda: lacks("aggregator"))
        rig.stop_broker()
        await eventually(lambda: lacks("broker"))
        assert (await web.get("/healthz")).status_code == 200
        assert samples((await web.get("/metrics")).text)["ready",] == 0


async def test_metrics_count_and_tell_nothing_that_an_agent_wrote(tmp_path):
    async with running_rig(tmp_path) as rig:
        await rig.start("two")
        admin, worker, web = await rig.agent(), await rig.agent("secret"), visitor(rig.workspace)
        await web.get("/metrics")
        scope = [{"action": "secret", "object": "secret"}]
        for name in ("secret-1", "secret-2"):
            await admin.offer("secret", Brief(goal="secret", next_step="x"), id=name, scope=scope)
        await admin.apply({"type": "grant", "grant": "secret", "to": "secret", **scope[0]})
        await admin.apply({"type": "grant", "grant": "own", "to": "admin", **scope[0]})
        await worker.apply({"type": "accept", "handoff": "secret-1"})
        effect = {"type": "effect", "handoff": "secret-1", "epoch": 1, "key": "secret", "args": {}}
        await worker.apply(effect | scope[0])
        await admin.apply({"type": "cancel", "handoff": "secret-1", "reason": "secret"})
        for version in ("1", "1", "2"):
            await admin.publish(source("secret", version=version))

        async def counted():
            text = (await web.get("/metrics")).text
            return "id_conflict" in text and "handoffs_open 1" in text and text

        found = samples(text := await eventually(counted))
        assert "secret" not in text
        assert found["verdicts_total", "ok", "applied"] == 8
        assert found["verdicts_total", "ok", "duplicate"] == 1
        assert found["verdicts_total", "id_conflict", "conflict"] == 1
        assert (found["effects_in_doubt",], found["handoffs_overdue",]) == (1, 0)
        assert (found["aggregator_leads", "one"], found["aggregator_leads", "two"]) == (1, 0)


async def test_serve_answers_without_a_login_and_knows_its_projector(shared):
    async with httpx.AsyncClient(base_url=shared.running.http, timeout=60, trust_env=False) as web:

        async def has_lag():
            return ("projector_lag_events",) in samples((await web.get("/metrics")).text)

        await eventually(has_lag)


def test_status_names_the_head_and_the_processes(shared):
    report = json.loads(shared.cli("status", "--json", "--timeout", "60").stdout)
    assert report["projected"] >= 0 and report["seq"] > 0
    assert report["pids"].keys() >= {"nats", "aggregator", "projector"}


async def test_a_role_is_alive_before_it_is_ready():
    listening, readiness = socket.create_server(("127.0.0.1", 0)), [False]
    base = f"http://127.0.0.1:{listening.getsockname()[1]}"
    async with (
        await answer_probes(listening, lambda: readiness[0]),
        httpx.AsyncClient(base_url=base, trust_env=False) as web,
    ):
        answers = await asyncio.gather(*map(web.get, ("/healthz", "/readyz", "/other")))
        assert [answer.status_code for answer in answers] == [200, 503, 404]
        readiness[0] = True
        assert (await web.get("/readyz")).status_code == 200


def test_no_message_can_forge_a_log_line():
    message = "a\n2030 ERROR forged \x1b[2J \ud800"
    record = logging.makeLogRecord({"msg": "%s", "args": (message,), "levelname": "WARNING"})
    as_text, as_json = logs._Text().format(record), logs._Json("one").format(record)
    assert not {"\n", "\x1b"} & set(as_text + as_json)
    line = json.loads(as_json)
    assert (line["level"], line["process"], line["message"][:-6]) == (
        "warning",
        "one",
        message[:-1],
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("intake_quota = 0", "intake_quota"),
        ("replicas = 2", "replicas"),
        ("replicas = 3", "needs the `urls`"),
        ("replica = 3", "unknown field `replica`"),
        ("scrub_seconds = nan", "scrub_seconds"),
        ("urls = [", "settings.toml"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, cause):
    (tmp_path / "settings.toml").write_text(text)
    with pytest.raises(Fatal, match=cause):
        _ = Workspace(tmp_path).settings


def test_settings_may_be_saved_by_any_editor(tmp_path):
    (tmp_path / "settings.toml").write_bytes(b"\xef\xbb\xbfintake_quota = 99\r\n\r\n")
    assert Workspace(tmp_path).settings.intake_quota == 99
    (tmp_path / "settings.toml").write_text("intake_quota = 99", "utf-16")
    with pytest.raises(Fatal, match="save it as UTF-8"):
        _ = Workspace(tmp_path).settings


def test_a_damaged_key_is_named(tmp_path):
    (workspace := Workspace(tmp_path)).create()
    seed = workspace.seeds.operator
    workspace.seeds_path.write_text(workspace.seeds_path.read_text().replace(seed, seed[:-8]))
    with pytest.raises(Fatal, match="`operator` is damaged"):
        _ = Workspace(tmp_path).authority


def test_a_write_that_fails_leaves_no_file(tmp_path):
    (in_the_way := tmp_path / "running.json").mkdir()
    with pytest.raises(OSError):
        write_private(in_the_way, b"{}")
    assert list(tmp_path.iterdir()) == [in_the_way]


async def test_the_router_enrols_at_the_url_that_its_role_was_given(shared, tmp_path):
    shutil.copytree(shared.folder / "agents", tmp_path / "agents")
    assert await enrol(Workspace(tmp_path, shared.running.urls[0]))

"""The console against a real service: its guards over HTTP, and its pages in Chromium."""

import re
import signal
import subprocess
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.testclient import TestClient

from batonlog.local_service import BATONLOG, wait_until
from batonlog_service.scratch import scratch_service
from batonlog_service.web.console.logins import Logins
from batonlog_service.web.console.rendering import url
from batonlog_service.web.process import web_app
from console_browser import launch
from console_scene import PRICES, SCOPE, Scene

expect.set_options(timeout=60_000)
LISTS = ["/", "/handoffs", "/cases", "/effects", "/conflicts", "/events", "/sql", "/approvals"]
# There is no TLS here, and loading the certificates is slow.
PLAIN = {"trust_env": False, "verify": False}
MARKUP = "\"'></title></textarea></svg><img src=x id=planted><script>window.planted=1</script>"


@pytest.fixture(scope="module")
def scene():
    with scratch_service() as service:
        scene = Scene(service)
        scene.set_up()
        yield scene
        scene.close()


def link(scene, name, **options):
    return Logins(scene.service.workspace).link(scene.service.running.http, name, **options)


@pytest.fixture
def client(scene):
    """`client("inspector")` is logged in; `client()` is not."""
    clients = []

    def connect(name=None):
        base = scene.service.running.http
        clients.append(http := httpx.Client(base_url=base, timeout=60, **PLAIN))
        if name:
            assert http.get(link(scene, name)).status_code == 303
        return http

    yield connect
    for http in clients:
        http.close()


def form_token(http):
    return re.search(r'name="token" value="(\w+)"', http.get("/approvals").text)[1]


def details(scene):
    return [
        "/handoff?id=steel",
        "/case?id=steel",
        f"/conflict?seq={scene.conflict.seq}",
        f"/event?seq={scene.conflict.seq}",
        f"/why?seq={scene.effect.seq}",
    ]


def decisions(scene, handoff):
    sql = "SELECT author, type, code, body ->> 'reason' AS reason FROM events"
    sql += f" WHERE handoff = '{handoff}' AND type IN ('approve', 'deny')"
    return [tuple(row.values()) for row in scene.agent("admin").sql(sql)]


def test_nothing_shows_without_a_login(scene, client):
    http = client()
    for path in [*LISTS, *details(scene), "/pulse", "/login", "/login?ticket=guess"]:
        response = http.get(path)
        assert (response.status_code, "steel" in response.text) == (401, False), path
    assert http.post("/sql", data={"sql": "FROM events"}).status_code == 401


def test_the_printed_link_works_once(scene, client):
    printed = scene.service.cli("console", "--as", "inspector").stdout.strip()
    first, second = client(), client()
    assert second.head(printed).status_code == 200
    cookie = first.get(printed).headers["set-cookie"].lower()
    assert "httponly" in cookie and "samesite=lax" in cookie
    assert "<b>inspector</b>" in first.get("/").text
    assert second.get(printed).status_code == second.get("/").status_code == 401


def test_behind_a_tls_proxy_the_cookie_is_secure(scene, client):
    response = client().get(link(scene, "admin"), headers={"x-forwarded-proto": "https"})
    assert "; Secure" in response.headers["set-cookie"]


def test_a_session_survives_a_killed_web_server(scene, client):
    http = client("inspector")
    killed = scene.service.kill("web")
    wait_until(lambda: scene.service.running.pids["web"] != killed)
    assert http.get("/cases").status_code == 200


def test_an_old_link_is_refused(scene, client):
    assert client().get(link(scene, "admin", seconds=-1)).status_code == 401


def test_only_auditors_and_approvers_get_a_link(scene):
    refused = scene.service.cli("console", "--as", "analyst")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "neither the role auditor" in refused.stderr
    assert "/login?ticket=" in scene.service.cli("console", "--as", "controller").stdout


def test_an_approver_sees_only_approvals(scene, client):
    http = client("controller")
    assert http.get("/").headers["location"] == "/approvals"
    for path in [*LISTS[1:-1], *details(scene)]:
        assert http.get(path).status_code == 403, path
    query = {"token": form_token(http), "sql": "FROM events"}
    assert http.post("/sql", data=query).status_code == 403
    page = url("/approvals", digest=scene.digest)
    assert "1890.5" in http.get(page).text
    assert "1890.5" not in client("analyst").get(page).text


def test_a_lost_role_a_new_key_and_a_revocation_hold_at_once(scene, client):
    scene.service.add("temp", roles=["auditor"])
    http = client("temp")
    assert http.get("/events").status_code == 200
    scene.send("admin", "configure", name="temp", roles=[])
    assert http.get("/events").status_code == 403
    assert scene.service.cli("agent", "rotate", "temp").returncode == 0
    assert http.get("/approvals").status_code == 401
    http = client("temp")
    assert http.get("/approvals").status_code == 200
    scene.send("admin", "revoke", name="temp")
    assert http.get("/approvals").status_code == 401


def test_logging_out_ends_the_session_not_only_the_cookie(client):
    http, copy = client("inspector"), client()
    copy.cookies.update(http.cookies)
    assert copy.get("/pulse").status_code == 200
    http.post("/logout", data={"token": form_token(http)})
    assert copy.get("/pulse").status_code == 401


def test_a_forged_form_decides_nothing(scene, client):
    http = client("controller")
    form = {"decision": "approve", "digest": scene.digest}
    for token, origin in [
        ("", {}),
        ("é", {}),
        (form_token(client("controller")), {}),
        (form_token(http), {"origin": "http://127.0.0.1:1"}),
        (form_token(http), {"origin": "null"}),
        (form_token(http), {"origin": "http://["}),
    ]:
        response = http.post("/approvals", data=form | {"token": token}, headers=origin)
        assert response.status_code == 403
    http.get("/approvals", params=form | {"token": form_token(http)})
    assert decisions(scene, "bolts") == []


def test_admin_cannot_decide_for_an_approver(scene, client):
    digest, http = scene.ask_approval("nails", {"boxes": 1}), client("admin")
    assert 'value="approve"' not in http.get(url("/approvals", digest=digest)).text
    form = {"decision": "approve", "digest": digest, "token": form_token(http)}
    assert "Not approver" in http.post("/approvals", data=form).text
    assert decisions(scene, "nails") == [("admin", "approve", "not_approver", None)]
    sql = "SELECT via FROM events WHERE handoff = 'nails' AND type = 'approve'"
    assert scene.agent("admin").sql(sql) == [{"via": "console"}]


def test_a_deeply_nested_payload_does_not_swell_its_pages(scene, client):
    payload, http = [0] * 30_000, client("inspector")
    for _ in range(55):
        payload = [payload]
    offer = scene.offer("nested", "Read it", to="analyst", brief={"payload": payload})
    for path in ("/handoff?id=nested", f"/event?seq={offer.seq}"):
        assert 60_000 < len(http.get(path).content) < 100_000


def test_foreign_hosts_are_refused_on_every_route(scene, client, monkeypatch):
    http = client("admin")
    for path in ["/", "/static/console.css", "/metrics", "/nowhere"]:
        assert http.get(path, headers={"host": "rebound.example"}).status_code == 400
    monkeypatch.setenv("BATONLOG_HTTP_HOSTS", "Web, audit.example")
    app = TestClient(web_app(scene.service.workspace))
    hosts = ["localhost:1", "[::1]:1", "web:8642", "audit.example", "web.example"]
    assert [app.get("/", headers={"host": h}).status_code for h in hosts] == [401] * 4 + [400]


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/handoff?id=nothing", 404, "nothing"),
        ("/case?id=nothing", 404, "no case"),
        ("/conflict?seq=1", 404, "no conflict"),
        ("/event?seq=999999999", 404, "no event"),
        ("/events?before=-1", 400, "whole number"),
        ("/why", 400, "give a handoff"),
        ("/handoff", 400, "length"),
        ("/why?seq=1", 400, "neither an effect nor a result"),
        ("/why?handoff=steel&claim=nothing", 404, "no claim"),
    ],
)
def test_a_bad_address_names_its_cause(client, path, status, cause):
    response = client("inspector").get(path)
    assert (response.status_code, cause in response.text) == (status, True)


def listed(response):
    assert response.status_code == 200
    return re.findall(r'data-row class="lead" href="/handoff\?id=([^"]+)"', response.text)


def test_search_and_filters(client):
    http = client("inspector")
    for query, found in [
        ({"q": "BREMEN site"}, ["rebar"]),
        ({"q": "uot"}, ["quote"]),
        ({"q": "%' OR true --"}, []),
        ({"state": "escalated"}, ["permit"]),
        ({"state": "completed", "agent": "supervisor"}, ["quote"]),
    ]:
        assert listed(http.get("/handoffs", params=query)) == found, query


def test_a_handoff_lists_the_accept_that_took_it_among_others(scene, client):
    scene.service.add("taker")
    for name in ("taken-1", "taken-2"):
        scene.offer(name, "Take this", to="taker")
    accept = scene.send("taker", "accept", max=2)
    assert f'/event?seq={accept.seq}"' in client("inspector").get("/handoff?id=taken-2").text


def test_paging_misses_and_repeats_nothing(scene, client):
    names, http = [f"many-{number}" for number in range(120)], client("inspector")
    for number, name in enumerate(names):
        scene.offer(name, "A needle", to="analyst", case=f"batch-{number % 60}")
    for start, wanted, link_to in [
        ("/handoffs?q=needle", names, r'/handoff\?id=([^"]+)'),
        ("/cases", [f"batch-{number}" for number in range(60)], r'/case\?id=(batch[^"]+)'),
    ]:
        found, onward = [], [start]
        while onward:
            page = http.get(onward[0].replace("&amp;", "&")).text
            found += re.findall(link_to, page)
            onward = re.findall(r'rel="next" href="([^"]+)"', page)
        assert found == wanted[::-1]


@pytest.fixture(scope="module")
def browser():
    # Playwright keeps an event loop running in this thread, so it must not outlive the module.
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture(scope="module")
def tab(browser, scene):
    """With the complaints that no page may cause: errors, blocked content, other hosts."""
    page, complaints = browser.new_page(), []
    page.set_default_timeout(60_000)
    page.on("pageerror", complaints.append)
    page.on("console", lambda note: "Policy" in note.text and complaints.append(note.text))
    page.on(
        "request",
        lambda asked: urlsplit(asked.url).hostname != "127.0.0.1" and complaints.append(asked.url),
    )
    return page, complaints


@pytest.fixture
def visit(tab, scene):
    page, complaints = tab

    def go(path, name=None):
        if name:
            page.goto(link(scene, name))
        response = page.goto(scene.service.running.http + path)
        assert response.status == 200, path
        assert "default-src 'none'" in response.headers["content-security-policy"]
        return page

    complaints.clear()
    yield go
    assert complaints == []


def test_the_overview_shows_what_needs_attention(visit):
    page = visit("/", "inspector")
    for text in [
        "order.place on supplier/acme",
        "claims disagree about price",
        f"{PRICES} went from 41 to 42",
        "This needs a signature",
        "differs in brief.payload.tonnes",
    ]:
        expect(page.locator("#attention")).to_contain_text(text)
    expect(page.locator(".tile", has_text="Effects in doubt").locator("b")).to_have_text("1")
    assert page.locator(".chart rect.conflict").first.bounding_box()["height"] > 0


def test_a_brief_marks_drafts_and_changed_sources(visit):
    page = visit("/handoff?id=rebar", "inspector")
    expect(page.locator(".claim", has_text="40 t in stock").locator(".badge")).to_have_text("draft")
    expect(page.locator(".is-draft", has_text="costs 610")).to_have_count(0)
    expect(page.locator(".is-changed")).to_contain_text([f"{PRICES} 41 → 42"])
    expect(page.locator(".card.bad .claim")).to_have_count(2)


def test_a_case_leads_to_its_conflict_and_to_the_causes_of_its_effect(visit):
    page = visit("/case?id=steel", "inspector")
    lanes = {
        lane.get_attribute("data-lane"): [
            bar.get_attribute("class").split()[1] for bar in lane.locator(".bar").all()
        ]
        for lane in page.locator("[data-lane]").all()
    }
    assert lanes == {
        "planner": ["offered", "completed"],
        "buyer": ["accepted", "offered", "completed"],
        "analyst": ["accepted"],
        "supervisor": ["offered", "accepted"],
        "controller": [],
    }
    page.locator(".mark.conflict path").click()
    expect(page.locator("mark")).to_have_text(['"tonnes": 40', '"tonnes": 400'])
    page.go_back()
    page.locator(".mark.applied[href^='/why'] path").click()
    for cause in ["controller approves", "buyer may do", "price", PRICES, "planner offers steel"]:
        expect(page.locator("#graph")).to_contain_text(cause)


def test_pages_update_by_themselves_and_keep_the_focus(visit, scene):
    scene.offer("live-1", "The first", to="supervisor")
    page = visit("/handoffs?q=live-", "inspector")
    page.keyboard.press("j")
    scene.offer("live-2", "The second", to="supervisor")
    expect(page.locator("[data-row]")).to_have_text(["The second", "The first"])
    expect(page.get_by_role("link", name="The first")).to_be_focused()


def test_approving_and_denying_under_ones_own_name(visit, scene):
    page = visit("/approvals", "controller")
    expect(page.locator("nav a")).to_have_text(["Approvals"])
    scene.ask_approval("glass", {"panes": 9007199254740993})
    page.locator(".request", has_text="glass").click()
    expect(page.locator("#request pre")).to_contain_text("9007199254740993")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_have_text("The effect is approved.")
    assert decisions(scene, "glass") == [("controller", "approve", "ok", None)]
    assert scene.order("glass", {"panes": 9007199254740993}).go

    visit(url("/approvals", digest=scene.ask_approval("gold", {"bars": 2})))
    page.get_by_label("Reason for a denial").fill("Too dear")
    scene.ask_approval("silver", {"bars": 3})
    expect(page.locator("#requests")).to_contain_text("silver")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("The effect is denied.")
    assert decisions(scene, "gold") == [("controller", "deny", "ok", "Too dear")]


def test_an_approver_sees_every_character(visit, scene):
    args = {"to": "a\u200fb\ufeffc\xadd\u3164e\U000e0100"}
    scene.offer("spaced", "Order it", scope=SCOPE)
    scene.send("buyer", "accept", handoff="spaced")
    call = {"key": "k", "action": "order.place", "object": "supplier/a   b", "args": args}
    asked = scene.send("buyer", "effect", "approval_required", handoff="spaced", epoch=1, **call)
    page = visit(url("/approvals", digest=asked.digest), "controller")
    shown = page.locator("#request").inner_text()
    assert r"a\u200fb\ufeffc\xadd\u3164e\U000e0100" in shown and "supplier/a   b" in shown


def test_an_open_page_closes_when_its_reader_is_revoked(visit, scene):
    scene.service.add("leaver", roles=["auditor"])
    page = visit("/handoff?id=steel", "leaver")
    scene.send("admin", "revoke", name="leaver")
    expect(page.locator("h1")).to_have_text("Log in to the console")


def test_keyboard_sql_and_dark_mode(visit):
    page = visit("/cases", "inspector")
    page.keyboard.type("/Bremen\n")
    page.wait_for_url("**/handoffs?q=Bremen")
    page.keyboard.type("j\n")
    page.wait_for_url("**/handoff?id=rebar")
    page.keyboard.type("gs")
    page.wait_for_url("**/sql")
    for sql, shown, where in [
        ("DELETE FROM events", "read-only", "[role=alert]"),
        ("FROM range(10000000)", "The first 500 rows", "#result"),
        ("SELECT responsible FROM handoffs WHERE id = 'permit'", "supervisor", "#result"),
    ]:
        page.get_by_label("Query").fill(sql)
        with page.expect_navigation():
            page.keyboard.press("Control+Enter")
        expect(page.locator(where)).to_contain_text(shown)
    page.get_by_role("link", name="who-could").click()
    page.get_by_label("$action").fill("order.place")
    page.get_by_label("$object").fill("supplier/acme")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.locator("#result")).to_contain_text("buyer")

    light, dark = "rgb(246, 247, 249)", "rgb(13, 15, 20)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.keyboard.type("t?")
    expect(page.get_by_role("dialog")).to_be_visible()
    expect(visit("/sql").locator("body")).to_have_css("background-color", light)


def test_agents_text_stays_text_on_every_page(visit, scene):
    name, text = f"../?#&{MARKUP}", f"{MARKUP} \u202egnirts"
    claim = {"id": MARKUP, "kind": "inference", "text": text, "about": MARKUP, "value": text}
    brief = {"next_step": text, "summary": text, "payload": {text: text}, "open_points": [text]}
    brief |= {"claims": [claim], "sources": [{"uri": MARKUP, "version": MARKUP}]}
    scene.offer(name, text, brief=brief, scope=SCOPE)
    conflict = scene.offer(name, MARKUP, expect="handoff_conflict", brief=brief, scope=SCOPE)
    scene.send("buyer", "accept", handoff=name)
    scene.approve(name, scene.order(name, text, "approval_required").digest)
    effect = scene.order(name, text)
    digest = scene.ask_approval(MARKUP, {text: text})
    visit("/pulse", "inspector")
    for path in [
        *("/", "/cases", "/effects", "/conflicts", "/events"),
        url("/handoffs", q=MARKUP),
        url("/case", id=name),
        url("/conflict", seq=conflict.seq),
        url("/event", seq=conflict.seq),
        url("/why", seq=effect.seq),
        url("/approvals", digest=digest),
        url("/handoff", id=name),
        url("/sql", sql=f'SELECT body AS "<img id=planted>" FROM events WHERE seq = {effect.seq}'),
    ]:
        page = visit(path)
        if path.startswith("/sql"):
            with page.expect_navigation():
                page.get_by_role("button", name="Run").click()
        shown = page.locator("main").text_content()
        assert "<script>window.planted" in shown and "\u202e" not in shown, path
        assert page.locator("#planted, main script").count() == 0, path


def test_the_demo_stays_open_until_it_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([*BATONLOG, "demo", "--open"], stdout=subprocess.PIPE, text=True) as demo:
        try:
            address = next(line.strip() for line in demo.stdout if "/login?ticket=" in line)
            with httpx.Client(follow_redirects=True, timeout=60, trust_env=False) as http:
                assert "report-7" in http.get(address).text
        finally:
            demo.send_signal(signal.SIGTERM)
        assert demo.wait() == 0
    assert list(tmp_path.iterdir()) == []

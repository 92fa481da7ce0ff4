"""Real versions of files, revisions and web resources; and a case's documents."""

import asyncio
import hashlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from batonlog import (
    Brief,
    Conflict,
    DamagedDocument,
    HandoffEnded,
    Refused,
    Source,
    SourceUnavailable,
)
from batonlog.local_service import BATONLOG
from batonlog.pinning import Reach, source_uri
from batonlog.spawning import spawn
from batonlog_events import protocol
from batonlog_events.limits import DOCUMENT_BYTES_MAX
from waiting import eventually
from working import working


def sha(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@pytest.fixture
def site():
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append(self.path)
            self.send_response({"/page": 200, "/away": 302}.get(self.path, 404))
            self.send_header("Location", f"http://localhost:{server.server_port}/page")
            self.end_headers()
            self.wfile.write(b"content")

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        server.seen, server.host = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


async def test_a_file_edited_between_offer_and_completion_forces_a_recheck(cast, tmp_path):
    (prices := tmp_path / "price list.txt").write_text("40")
    ann, bo = await cast("ann", roots=[tmp_path]), await cast("bo", roots=[tmp_path])
    handoff = await ann.offer(
        bo.name, Brief("Quote", "Read", sources=[await ann.pin(prices)]), backoff=0
    )

    async def quote(task):
        for uri, version in (await task.changed_sources()).items():
            await task.recheck(uri, version, holds=False)
        price = prices.read_text()
        if task.attempt == 1:
            prices.write_text("45")
        return price

    async with working(bo, quote):
        assert await handoff.result() == "45"
    view = await handoff.show()
    assert (view.attempt, view.brief.sources[0].version) == (2, sha(b"45"))


async def test_a_worker_that_never_rechecks_neither_acts_nor_completes(cast, tmp_path):
    (prices := tmp_path / "prices").write_text("40")
    ann, bo = await cast("ann", roots=[tmp_path]), await cast("bo", roots=[tmp_path])
    handoff = await ann.offer(
        bo.name, Brief("Pay", "Now", sources=[await ann.pin(prices)]), backoff=0
    )
    prices.unlink()

    async def careless(task):
        if task.attempt == 1:
            await task.effect("pay", "x", 1, key="k", run=pytest.fail)

    async with working(bo, careless):
        with pytest.raises(HandoffEnded, match=r"returned.*has changed to 'missing'"):
            await handoff.result()


async def test_a_brief_cannot_make_a_worker_look_outside_its_settings(cast, site, tmp_path):
    ann, bo = await cast("ann"), await cast("bo", roots=[tmp_path])
    named = [
        Source(f"http://{site.host}/page", sha(b"old")),
        Source(source_uri(__file__), sha(b"old")),
    ]
    handoff = await ann.offer(bo.name, Brief("g", "n", sources=named))
    async with working(bo, lambda task: "done"):
        assert (await handoff.result(), site.seen) == ("done", [])


def test_files_are_read_only_inside_the_roots(tmp_path):
    (root := tmp_path / "root").mkdir()
    (tmp_path / "root-secret").write_text("s")
    (root / "link").symlink_to(tmp_path / "root-secret")
    os.mkfifo(root / "pipe")
    reach, inside = Reach([root], []), root.as_uri()
    for uri in (
        f"{inside}/../root-secret",
        f"{inside}/%2e%2e/root-secret",
        f"{inside}-secret",
        f"{inside}/link",
        f"{inside}/%00",
    ):
        assert not reach.allows(uri)
    with pytest.raises(SourceUnavailable, match="not a regular file"):
        reach.version(f"{inside}/pipe")


def test_web_resources_are_fetched_only_from_the_hosts(site):
    reach = Reach([], [site.host])
    assert reach.version(f"http://{site.host}/page") == sha(b"content")
    assert reach.version(f"http://{site.host}/gone") == "missing"
    with pytest.raises(SourceUnavailable, match="redirects"):
        reach.version(f"http://{site.host}/away")
    assert site.seen == ["/page", "/gone", "/away"]
    assert not any(map(reach.allows, ["http://127.0.0.1/", f"http://{site.host}@localhost/"]))


def test_a_git_revision_follows_its_branch(tmp_path, monkeypatch):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.check_output(["git", "-C", tmp_path, *identity, *arguments], text=True)

    git("init", "-q", "-b", "main")
    reach = Reach([tmp_path], [])
    for message in "ab":
        git("commit", "-q", "--allow-empty", "-m", message)
        assert (
            reach.version(source_uri(tmp_path, "main")) == f"git:{git('rev-parse', 'main').strip()}"
        )
    assert reach.version(source_uri(tmp_path, "--all")) == "missing"
    assert reach.version(source_uri(tmp_path / "gone", "main")) == "missing"
    version = reach.version(source_uri(tmp_path, "main"))
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "another"))
    assert reach.version(source_uri(tmp_path, "main")) == version


async def test_source_watch_tells_the_holder_and_impact_lists_the_handoff(cast, shared, tmp_path):
    (prices := tmp_path / "prices").write_text("40")
    ann = await cast("ann", roots=[tmp_path])
    source = await ann.pin(prices)
    handoff = await ann.offer(ann.name, Brief("g", "n", sources=[source]))
    command = [*BATONLOG, "source", "watch", str(prices), "--every", "0.05"]

    async def handler(task):
        (saved := tmp_path / "saved").write_text("45")
        saved.replace(prices)
        [alert] = await eventually(lambda: task.alerts)
        listed = await asyncio.to_thread(shared.cli, "impact", source.uri, "--json")
        await task.recheck(alert.subject, alert.version, holds=True)
        return [alert.version, [row["handoff"] for row in json.loads(listed.stdout)]]

    with spawn(command, env=shared.env, stdout=subprocess.PIPE) as watcher:
        try:
            assert sha(b"40").encode() in watcher.stdout.readline()
            async with working(ann, handler):
                assert await handoff.result() == [sha(b"45"), [handoff.id]]
        finally:
            watcher.kill()


async def test_a_document_is_read_by_its_cases_parties_alone(cast, shared, unique, tmp_path):
    ann, bo, stranger = await cast("ann"), await cast("bo"), await cast("stranger")
    case, content = unique("case"), os.urandom(1_300_000)
    (plan := tmp_path / "plan").write_bytes(content)
    cited = await ann.put_document("plan", plan, case=case)
    handoff = await ann.offer(bo.name, Brief("Edit", "Read it", sources=[cited]), case=case)

    async def edit(task):
        assert await task.read_document("plan") == content
        edited = await task.put_document("plan", b"", version=2)
        await task.recheck(edited.uri, edited.version, holds=True)

    async with working(bo, edit):
        await handoff.result()
    with pytest.raises(Conflict):
        await ann.put_document("plan", b"mine", case=case, version=2)
    assert await ann.read_document("plan", case=case) == b""
    copy = tmp_path / "copy"
    shared.cli(
        "document",
        "get",
        "plan",
        "--as",
        bo.name,
        "--handoff",
        handoff.id,
        "--version",
        "1",
        "-o",
        str(copy),
    )
    assert copy.read_bytes() == content

    for where in ({"case": case}, {"handoff": handoff.id}):
        with pytest.raises(Refused, match="unknown_document"):
            await stranger.read_document("plan", **where)
    # Nor does it help to know the digest.
    own = {"case": unique("own"), "name": "copy", "version": 1, "size": len(content)}
    await stranger.apply({"type": "document", "digest": sha(content)[7:], **own})
    with pytest.raises(Refused, match="has not uploaded"):
        await stranger.read_document("copy", case=unique("own"))


async def test_a_document_that_does_not_match_its_digest_is_never_handed_over(
    cast, unique, tmp_path
):
    ann, digest = await cast("ann"), sha(b"right")[7:]
    await ann.query(protocol.BlobQuery(protocol.PutPiece(digest, 0, b"wrong")), object)
    where = {"case": unique("case"), "name": "plan"}
    await ann.apply({"type": "document", "version": 1, "digest": digest, "size": 5, **where})
    with pytest.raises(DamagedDocument):
        await ann.save_document(to=tmp_path / "plan", **where)
    assert list(tmp_path.iterdir()) == []


async def test_reading_documents_uses_nothing_up(cast, unique):
    ann = await cast("ann")
    await ann.put_document("note", b"text", case=unique("case"))
    piece = protocol.BlobQuery(
        protocol.GetPiece(0), protocol.DocumentQuery("note", case=unique("case"))
    )
    # The broker allows a stream 1,000 consumers.
    for _ in range(70):
        assert set(await asyncio.gather(*(ann.query(piece, bytes) for _ in range(16)))) == {b"text"}


async def test_a_document_over_the_limit_is_refused_before_it_is_read(cast, tmp_path):
    with open(huge := tmp_path / "huge", "wb") as file:
        file.truncate(DOCUMENT_BYTES_MAX + 1)
    with pytest.raises(Refused, match="too_large"):
        await (await cast("ann")).put_document("huge", huge, case="any")


async def test_a_response_that_trickles_on_is_given_up(monkeypatch):
    monkeypatch.setattr("batonlog.pinning._DOWNLOAD_SECONDS", 0.05)

    async def trickle(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n")
        while not writer.is_closing():
            writer.write(b".")
            await asyncio.sleep(0.01)

    async with await asyncio.start_server(trickle, "127.0.0.1", 0) as server:
        host = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(SourceUnavailable, match="takes longer than"):
            await asyncio.to_thread(Reach([], [host]).version, f"http://{host}/")

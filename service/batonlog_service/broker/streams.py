"""A workspace's accounts and its two streams, put in place on the broker."""

import asyncio
import logging
from typing import Any

from batonlog.link import Link, NoAnswer
from batonlog_service.broker.accounts import AGENT_PAYLOAD_BYTES_MAX
from batonlog_service.broker.jetstream import BrokerError, JetStream, checked, is_led
from batonlog_service.broker.nodes import ask_all
from batonlog_service.workspace import Workspace

log = logging.getLogger("batonlog")

_CLAIMS_UPDATE = "$SYS.REQ.CLAIMS.UPDATE"
# A record takes in far fewer messages than this, so a new intake's sequences never came before.
_SEQUENCES_PER_RECORD = 2**24


async def push_account(system: Link, jwt: str) -> None:
    while True:
        try:
            checked(await system.request(_CLAIMS_UPDATE, jwt.encode(), timeout=2))
            return
        except NoAnswer:
            await asyncio.sleep(0.1)
        except BrokerError as error:
            # Every node answers, and the first may be one whose disk is full.
            answers = await ask_all(system, _CLAIMS_UPDATE, lambda _: jwt.encode())
            if any("error" not in answer for answer in answers):
                return
            log.warning("the broker can't store an account; still trying: %s", error)
            await asyncio.sleep(1)


def _common(workspace: Workspace, name: str, subject: str) -> dict[str, Any]:
    return {
        "name": name,
        "subjects": [subject],
        "storage": "file",
        "num_replicas": workspace.settings.replicas,
        # The default, at any limit, is to delete the oldest messages without a word.
        "discard": "new",
    }


async def create_ledger(jetstream: JetStream, workspace: Workspace) -> dict[str, Any]:
    subjects = workspace.subjects
    config = _common(workspace, subjects.ledger_stream, subjects.ledger)
    config |= {"deny_delete": True, "deny_purge": True}
    return await jetstream.call(f"STREAM.CREATE.{subjects.ledger_stream}", config)


async def ensure_intake(jetstream: JetStream, workspace: Workspace, after: int) -> dict[str, Any]:
    """`after` is the last intake sequence that the ledger knows of."""
    subjects, settings = workspace.subjects, workspace.settings
    name = subjects.intake_stream
    tuned = {
        "max_msgs_per_subject": settings.intake_quota,
        "duplicate_window": round(settings.dedup_window_seconds * 1e9),
    }
    if (info := await jetstream.stream(name, from_leader=False)) is None:
        # Asked afresh: the caller may be a deposed leader, and `after` long out of date.
        records = await jetstream.last_sequence(subjects.ledger_stream) or 0
        config = _common(workspace, name, subjects.intake("*")) | tuned
        config |= {
            "discard_new_per_subject": True,
            "max_msg_size": AGENT_PAYLOAD_BYTES_MAX + 4096,
            "first_seq": max(after, records * _SEQUENCES_PER_RECORD) + _SEQUENCES_PER_RECORD // 16,
        }
        return await jetstream.call(f"STREAM.CREATE.{name}", config)
    if not is_led(info):
        return info
    # A lower quota would delete what is waiting, so it takes effect at a start with less waiting.
    if info["state"]["messages"] > settings.intake_quota:
        quota = max(settings.intake_quota, info["config"]["max_msgs_per_subject"])
        tuned["max_msgs_per_subject"] = quota
    if any(info["config"][key] != value for key, value in tuned.items()):
        return await jetstream.call(f"STREAM.UPDATE.{name}", info["config"] | tuned)
    return info


def agent_of(subject: bytes) -> str:
    """Whose subject a message came on. That is where to complain; it proves no authorship."""
    return subject.rpartition(b".")[2].decode(errors="replace")


def generation(intake: dict[str, Any]) -> str:
    return str(intake["config"]["first_seq"])

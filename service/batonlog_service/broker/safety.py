"""Settings under which the broker can lose what it has acknowledged. The service refuses them."""

import re
from typing import Any

from batonlog.link import Link
from batonlog_events.limits import BROKER_PAYLOAD_BYTES_MAX
from batonlog_service.broker.binary import OLDEST
from batonlog_service.broker.nodes import ask_nodes
from batonlog_service.workspace import Fatal, Workspace

# Setting, the only safe value, and what any other would do.
_FIXED = (
    ("storage", "file", "a restart empties it"),
    ("retention", "limits", "reading deletes messages"),
    ("discard", "new", "at a limit the oldest messages are deleted"),
    ("max_age", 0, "messages expire"),
    ("persist_mode", "default", "messages are acknowledged before they are on disk"),
    ("no_ack", False, "nothing is acknowledged"),
    ("allow_rollup_hdrs", False, "one message can erase the others"),
    ("allow_msg_ttl", False, "messages can expire"),
    ("allow_msg_schedules", False, "one message can erase another"),
    ("subject_transform", None, "messages are stored under other subjects"),
)


def stream_faults(config: dict[str, Any], replicas: int, is_ledger: bool) -> list[str]:
    faults = [
        f"`{name}` is {config[name]!r}, so {harm}"
        for name, safe, harm in _FIXED
        if config.get(name, safe) != safe
    ]
    if (present := config.get("num_replicas", replicas)) < replicas:
        faults.append(f"`num_replicas` is {present}, but settings.toml asks for {replicas}")
    if config.get("max_msgs_per_subject", -1) > 0 and not config.get("discard_new_per_subject"):
        faults.append("`max_msgs_per_subject` deletes the oldest messages")
    if is_ledger:
        faults += [
            f"`{name}` is off, so records can be removed"
            for name in ("deny_delete", "deny_purge")
            if not config.get(name, True)
        ]
    return faults


def require_safe_stream(info: dict[str, Any], workspace: Workspace, name: str) -> None:
    is_ledger = name == workspace.subjects.ledger_stream
    if faults := stream_faults(info["config"], workspace.settings.replicas, is_ledger):
        raise Fatal(
            f"the stream {name} can lose acknowledged data: {'; '.join(faults)}. "
            "Put that right on the broker, and start again."
        )


def node_faults(node: dict[str, Any]) -> list[str]:
    version, settings, faults = node["server"]["ver"], node["data"], []
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        faults.append("it is version {}, older than {}.{}".format(version, *OLDEST))
    # A node without JetStream stores nothing.
    if (store := settings.get("jetstream", {}).get("config")) and not store.get("sync_always"):
        faults.append("it acknowledges before the disk has the data; set `sync_interval: always`")
    if settings["max_payload"] < BROKER_PAYLOAD_BYTES_MAX:
        faults.append(
            f"a large record would not fit; set `max_payload: {BROKER_PAYLOAD_BYTES_MAX}`"
        )
    return faults


async def require_safe_nodes(system: Link, workspace: Workspace) -> None:
    """Of those that answer now."""
    for node in await ask_nodes(system, "VARZ", alone=not workspace.settings.urls):
        if faults := node_faults(node):
            raise Fatal(
                f"the NATS node {node['server']['name']} can lose acknowledged data: "
                f"{'; '.join(faults)}. Put that right, and start again."
            )

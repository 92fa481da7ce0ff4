"""Gives agents keys. The ledger records the public half; the `.creds` file has the rest."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from batonlog import Agent, Pending, Refused, Revoked
from batonlog.credentials import Credentials
from batonlog.encoding import to_json
from batonlog.errors import refusal
from batonlog_events import events
from batonlog_events.parsing import parse_event
from batonlog_events.verdict import Refusal
from batonlog_service.workspace import Workspace, move, new_signer, write_private


async def add_agent(
    admin: Agent,
    workspace: Workspace,
    name: str,
    roles: Sequence[str] = (),
    accepts_from: Sequence[str] = (),
) -> Path:
    def register(key: str) -> events.Base:
        return events.Register(id=key, name=name, key=key, roles=roles, accepts_from=accepts_from)

    return await _install_key(admin, workspace, name, "register", register)


async def rotate_key(admin: Agent, workspace: Workspace, name: str) -> Path:
    return await _install_key(
        admin, workspace, name, "rotate", lambda key: events.Rotate(id=key, name=name, key=key)
    )


async def _install_key(
    admin: Agent, workspace: Workspace, name: str, step: str, event: Callable[[str], events.Base]
) -> Path:
    """The key is on disk before the ledger names it, and an interrupted call can be repeated."""
    signer = new_signer()
    try:
        parse_event(to_json(event(signer.public)))
    except Refusal as invalid:
        rule = "up to 64 letters, digits, `_` and `-`, and start with a letter or digit"
        message = f"can't {step} {name!r}: names of agents and roles have {rule}"
        raise refusal(invalid.code, f"{message} ({invalid.message})") from None
    path = workspace.creds_path(name)
    waiting = path.with_suffix(f".{step}")
    if waiting.exists():
        signer = Credentials.read(waiting).signer
    else:
        write_private(waiting, workspace.issue(name, signer).as_text().encode())
    try:
        if step == "rotate" and name == admin.name:
            await _rotate_own(admin, event(signer.public), waiting)
        else:
            await admin.apply(event(signer.public))
    except Pending as pending:
        # The event's ID is the waiting key, which a repeat finds by itself.
        message = f"the new key of {name} has no verdict yet; run the same command again"
        raise type(pending)(message, pending.id) from None
    except Refused as refused:
        # A conflict means that this key was sent before, with other roles, and may be in use.
        if refused.verdict.outcome != "conflict":
            waiting.unlink()
        raise
    move(waiting, path)
    return path


async def _rotate_own(admin: Agent, event: events.Base, waiting: Path) -> None:
    """The verdict would find its author cut off, so the proof is that the new key works."""
    address = admin.address
    with suppress(Revoked):  # An interrupted call got this far.
        await admin.store(event)
    async with Agent(creds=waiting, url=" ".join(address.urls()), ca=address.ca()) as me:
        await me.inbox(limit=1)

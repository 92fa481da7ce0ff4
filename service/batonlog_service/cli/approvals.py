"""Deciding effects that wait for a person."""

import sys

import click

from batonlog import Agent
from batonlog.encoding import new_id
from batonlog.errors import refusal
from batonlog_events import events
from batonlog_events.protocol import ApprovalsQuery, ApprovalView
from batonlog_events.rendering import quote
from batonlog_service.cli.common import POSITIVE_SECONDS, as_agent, json_option
from batonlog_service.cli.output import print_fields, print_json

_DIGEST_LENGTH_MIN = 16


def _print_request(request: ApprovalView) -> None:
    print_fields(
        {
            "handoff": request.handoff,
            "case": request.case,
            "key": request.key,
            "asked by": request.requested_by,
            "action": request.action,
            "object": request.object,
            "arguments": quote(request.args),
            "sources": quote(request.sources) if request.sources else "none",
            "needs role": ", ".join(request.roles),
            "digest": request.digest,
        }
    )


async def _pending(me: Agent, handoff: str | None = None) -> list[ApprovalView]:
    return await me.query(ApprovalsQuery(handoff=handoff), list[ApprovalView])


@click.command()
@json_option
@as_agent()
async def approvals(me: Agent, as_json: bool) -> None:
    """List the effects that await approval, with their exact arguments and source versions."""
    requests = await _pending(me)
    if as_json:
        print_json(requests)
        return
    for request in requests:
        _print_request(request)
        click.echo()
    click.echo(
        "decide with `batonlog approve|deny --as NAME HANDOFF KEY --digest DIGEST`"
        if requests
        else "no effect awaits approval"
    )


async def _chosen(me: Agent, verb: str, handoff: str, key: str, digest: str | None) -> ApprovalView:
    """A digest says what was looked at before. Without one, the person looks now."""
    found = [
        request
        for request in await _pending(me, handoff)
        if request.key == key and request.digest.startswith(digest or "")
    ]
    if not found:
        raise refusal("unknown_approval", f"no such effect awaits a decision by {me.name}")
    for request in found:
        _print_request(request)
    if len(found) > 1:
        raise click.UsageError("several versions of this effect are waiting; name one by --digest")
    if digest is not None and len(digest) < _DIGEST_LENGTH_MIN:
        raise click.UsageError(f"give at least {_DIGEST_LENGTH_MIN} characters of the digest")
    if digest is None:
        if not sys.stdin.isatty():
            raise click.UsageError(f"to {verb} exactly this, add --digest {found[0].digest}")
        click.confirm(f"{verb.capitalize()} exactly this?", abort=True)
    return found[0]


_digest_option = click.option("--digest", help="Of the request that you have seen; else it asks.")


@click.command()
@click.argument("handoff")
@click.argument("key")
@_digest_option
@click.option("--expires-in", type=POSITIVE_SECONDS, default=3600, show_default=True)
@as_agent()
async def approve(me: Agent, handoff: str, key: str, digest: str | None, expires_in: float) -> None:
    """Allow one exact effect, once."""
    digest = (await _chosen(me, "approve", handoff, key, digest)).digest
    await me.apply(
        events.Approve(id=new_id(), handoff=handoff, key=key, digest=digest, expires_in=expires_in)
    )
    click.echo("approved")


@click.command()
@click.argument("handoff")
@click.argument("key")
@_digest_option
@click.option("--reason")
@as_agent()
async def deny(me: Agent, handoff: str, key: str, digest: str | None, reason: str | None) -> None:
    """Refuse one exact effect, for good."""
    digest = (await _chosen(me, "deny", handoff, key, digest)).digest
    await me.apply(events.Deny(id=new_id(), handoff=handoff, key=key, digest=digest, reason=reason))
    click.echo("denied")

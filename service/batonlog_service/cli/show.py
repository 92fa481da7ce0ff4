"""One handoff, for people and for scripts."""

from datetime import UTC, datetime

import click

from batonlog import Agent
from batonlog_events.protocol import HandoffView, ShowQuery, attributed
from batonlog_service.auditor import Auditor
from batonlog_service.cli.common import as_agent, json_option
from batonlog_service.cli.output import (
    cell,
    print_fields,
    print_json,
    printable,
    time_text,
)
from batonlog_service.projector.requests import ShowAt


def _moment(context: click.Context, _: object, text: str | None) -> int | datetime | None:
    if text is None:
        return None
    try:
        if text.isdecimal():
            return int(text)
        time = datetime.fromisoformat(text.removesuffix(" UTC"))
    except ValueError:
        raise click.BadParameter("give a seq, or a time such as 2026-03-01T14:30:00Z") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


@click.command()
@click.argument("handoff")
@click.option(
    "--at",
    metavar="SEQ|TIME",
    callback=_moment,
    help="As it stood then; for auditors. A time is ISO 8601, and UTC unless it says otherwise.",
)
@json_option
@as_agent()
async def show(me: Agent, handoff: str, at: int | datetime | None, as_json: bool) -> None:
    """Show a handoff: who is responsible, its brief with all evidence, and its result."""
    if at is None:
        view = await me.query(ShowQuery(handoff), HandoffView)
    else:
        view = await Auditor(me).ask(ShowAt(handoff, at), HandoffView)
    if as_json:
        print_json(view)
    else:
        print_handoff(attributed(view))


def print_handoff(view: HandoffView) -> None:
    print_fields(
        {
            "handoff": view.id,
            "state": view.state,
            "responsible": view.responsible,
            "sender": view.sender,
            "recipient": view.recipient,
            "epoch": view.epoch,
            "case": view.case if view.case != view.id else None,
            "parent": view.parent,
            "open children": view.open_children,
            "deadline": view.deadline and time_text(view.deadline),
            "escalates to": ", ".join(view.escalate_to),
            "scope": ", ".join(f"{scope.action} on {scope.object}" for scope in view.scope),
            "reason": view.reason,
            "awaits approval": ", ".join(view.awaiting_approval),
        }
    )
    click.echo(f"\n{printable(view.brief.render(), keep_lines=True)}")
    notes = [f"{line.kind} from {line.by}: {cell([line.text])[1:-1]}" for line in view.dialogue]
    notes += [
        f"late result from {late.by}, refused: {cell(late.result)}" for late in view.late_results
    ]
    notes += [
        f"effect {cell(effect.key)}: "
        + (f"IN DOUBT, for {effect.owner} to settle" if effect.in_doubt else "running")
        for effect in view.unsettled_effects
    ]
    if view.state == "completed":
        notes.append(f"{'Result, a draft' if view.draft else 'Result'}: {cell(view.result)}")
    if notes:
        click.echo("\n" + "\n".join(notes))

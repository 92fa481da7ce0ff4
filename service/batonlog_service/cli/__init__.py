"""The `batonlog` command. A command's module is imported only when that command is run."""

import io
import os
import sys
from importlib import import_module

import click

from batonlog import BatonlogError, Pending
from batonlog_service.cli.common import EXIT_INTERRUPTED, EXIT_PENDING, EXIT_REFUSED
from batonlog_service.cli.output import printable

# By heading in the help: each command's module here. The function has the command's name.
_SECTIONS = {
    "Running the service": {
        "demo": "demo",
        "serve": "service",
        "status": "status",
        "role": "role",
        "cluster": "cluster",
    },
    "Handing work over": {
        "offer": "offer",
        "work": "work",
        "inbox": "handoffs",
        "show": "show",
        "wait": "handoffs",
        "route": "route",
        "publish": "publish",
    },
    "Evidence": {"source": "sources", "document": "documents", "impact": "impact"},
    "Agents and their rights": {
        "agent": "agents",
        "grant": "grants",
        "policy": "grants",
        "can": "grants",
        "approvals": "approvals",
        "approve": "approvals",
        "deny": "approvals",
    },
    "Auditing": {
        "console": "console",
        "sql": "sql",
        "audit": "audit",
        "why": "why",
        "tail": "tail",
        "snapshot": "sql",
        "rebuild": "rebuild",
    },
    "Backup": {
        "export": "export",
        "verify": "verify",
        "checkpoint": "export",
        "restore": "restore",
    },
    "HTTP, MCP and A2A": {"token": "tokens", "mcp": "mcp", "a2a": "a2a", "schema": "schema"},
    "Testing the service": {"chaos": "chaos", "simulate": "simulate", "bench": "bench"},
}
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}


def _command(name: str) -> click.Command:
    command: click.Command = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return command


def _fill_closed_streams() -> None:
    """A closed one counts as the null device. Else a socket would get its number, and our text."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # In this order, each gets its own number: the lowest that is free.
            os.set_inheritable(descriptor := os.open(os.devnull, os.O_RDWR), True)
            setattr(sys, name, os.fdopen(descriptor, mode, errors="replace", closefd=False))


class _Commands(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name in _MODULES:
            return _command(name)
        if context.resilient_parsing:  # A shell is completing it.
            return None
        raise click.NoSuchCommand(name, possibilities=_MODULES, ctx=context)

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in _SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [(f"{name:10}", _command(name).get_short_help_str(200)) for name in names]
                )

    def invoke(self, context: click.Context) -> None:
        """Turns what any command returns or raises into its exit status."""
        _fill_closed_streams()
        try:
            status = super().invoke(context)
            sys.stdout.flush()
        except BrokenPipeError:
            raise  # Click ends without a word.
        except (BatonlogError, OSError) as error:
            click.echo(f"batonlog: {printable(str(error), keep_lines=True)}", err=True)
            status = EXIT_PENDING if isinstance(error, Pending) else EXIT_REFUSED
        except KeyboardInterrupt:
            # Click's status would be 1, which says that nothing came of it.
            click.echo(err=True)
            status = EXIT_INTERRUPTED
        context.exit(status or 0)


@click.group("batonlog", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--data", metavar="FOLDER", help="The workspace's folder; also after the command.")
@click.version_option(package_name="batonlog")
@click.pass_context
def main(context: click.Context, data: str | None) -> None:
    """Durable, auditable handoffs between agents.

    Exit status: 0 done, 1 refused or failed, 2 wrong usage, 3 outcome not known yet.
    """
    context.obj = data
    # Agents' text may have characters that this terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

"""The `batonlog` command. A command's module is imported only when that command is run."""

from importlib import import_module

import click

# Command name to its module here. The function has the command's name.
_COMMANDS = {
    "serve": "service",
    "role": "role",
    "status": "status",
    "cluster": "cluster",
    "agent": "agents",
    "token": "tokens",
    "publish": "publish",
    "offer": "offer",
    "work": "work",
    "route": "route",
    "inbox": "handoffs",
    "show": "show",
    "wait": "handoffs",
    "source": "sources",
    "document": "documents",
    "impact": "impact",
    "grant": "grants",
    "policy": "grants",
    "can": "grants",
    "approvals": "approvals",
    "approve": "approvals",
    "deny": "approvals",
    "sql": "sql",
    "audit": "audit",
    "why": "why",
    "tail": "tail",
    "snapshot": "sql",
    "rebuild": "rebuild",
    "export": "export",
    "verify": "verify",
    "checkpoint": "export",
    "restore": "restore",
    "console": "console",
    "mcp": "mcp",
    "a2a": "a2a",
    "schema": "schema",
    "chaos": "chaos",
    "simulate": "simulate",
    "bench": "bench",
    "demo": "demo",
}


class _LazyGroup(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{_COMMANDS[name]}"), name)
        return command


@click.group("batonlog", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--data", metavar="FOLDER", help="The workspace's folder; also after the command.")
@click.version_option(package_name="batonlog")
@click.pass_context
def main(context: click.Context, data: str | None) -> None:
    """Durable, auditable handoffs between agents.

    Exit status: 0 done, 1 refused or failed, 2 wrong usage, 3 outcome not known yet.
    """
    context.obj = data

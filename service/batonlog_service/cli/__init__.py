"""The `batonlog` command. A command's module is imported only when that command is run."""

from importlib import import_module

import click

# Command name to its module here. The function has the command's name.
_COMMANDS = {
    "serve": "service",
    "role": "service",
    "status": "service",
    "agent": "agents",
    "publish": "publish",
    "inbox": "handoffs",
    "show": "handoffs",
    "wait": "handoffs",
    "sql": "audit",
    "rebuild": "audit",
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

"""Making a workspace again from a backup."""

from pathlib import Path

import click

from batonlog.credentials import Credentials
from batonlog.threads import run_loop
from batonlog_events.ledger import LedgerDamaged
from batonlog_events.state import ADMIN
from batonlog_service.cli.common import data_option
from batonlog_service.cli.export import warn_of_absent
from batonlog_service.cli.files import OLD_FILE
from batonlog_service.cli.output import printable
from batonlog_service.cli.progress import progress_bar
from batonlog_service.exporting import check_export
from batonlog_service.workspace import Fatal, Workspace


@click.command()
@click.argument("file", type=OLD_FILE)
@click.option(
    "--keys",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Holds the old workspace's `keys` and `agents` folders. [default: the new workspace]",
)
@click.option("--accept-loss", is_flag=True, help="Go on although the ledger had more records.")
@data_option
def restore(file: Path, keys: Path | None, accept_loss: bool, data: str | None) -> None:
    """Check an export, and write it into an empty workspace. Then run `batonlog serve`.

    If the workspace's settings.toml has `urls`, it is written to that cluster.
    """
    if not file.is_file():
        raise Fatal(f"can't restore from {file}: it is read twice, so it must be a regular file")
    try:
        _restore(file, Workspace(data), Workspace(keys or data), accept_loss)
    except LedgerDamaged as fault:
        raise Fatal(f"can't restore {file} with these keys: {fault}") from None
    except OSError as error:
        raise Fatal(f"can't restore {file}: {error}") from None


def _restore(file: Path, workspace: Workspace, backup: Workspace, accept_loss: bool) -> None:
    from batonlog_service.restoring import Restoration
    from batonlog_service.supervisor import locked

    with locked(workspace):
        restoration = Restoration(workspace, backup)
        verifier = restoration.verifier
        with progress_bar("Verifying", file.stat().st_size or None) as report:
            attachments = check_export(file, verifier, report)
        end = verifier.head
        if (reached := restoration.known_beyond()) and not accept_loss:
            raise Fatal(
                f"the ledger had reached record {reached:,}, which this export of {end.number:,} "
                "records does not hold. The verdicts since would be lost, and effects could be "
                "done twice. Use a later export, or give --accept-loss."
            )
        with progress_bar("Restoring", end.seq) as report:
            run_loop(restoration.write(file, report))
    warn_of_absent(attachments)
    admin = workspace.creds_path(ADMIN)
    if not admin.exists() or Credentials.read(admin).signer.public != verifier.agents[ADMIN].key:
        click.echo(f"warning: put the key that admin had at the export into {admin}", err=True)
    click.echo(
        f"restored {end.seq:,} events and {attachments.sound:,} attachments "
        f"into {printable(str(workspace.folder))}"
    )

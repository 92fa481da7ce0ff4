"""Publishing the versions of sources."""

import asyncio

import click

from batonlog import Agent, Pending, SourceUnavailable
from batonlog.encoding import new_id
from batonlog.pinning import MISSING, Reach, source_uri
from batonlog_events import events
from batonlog_service.cli.common import Seconds, as_agent
from batonlog_service.cli.output import printable

_revision_option = click.option("--revision", help="The source is this revision of a git folder.")


@click.group()
def source() -> None:
    """Say which version of a source is current. Work that rests on another must recheck."""


async def _real_version(uri: str) -> str:
    reach = Reach.of(uri)
    if not reach.allows(uri):
        raise click.UsageError(f"{uri!r} is no file, git folder or HTTP resource; give its version")
    return await asyncio.to_thread(reach.version, uri)


async def _publish(me: Agent, uri: str, version: str) -> None:
    await me.apply(events.SetSource(id=new_id(), uri=uri, version=version))
    click.echo(printable(f"{uri} is at {version}"))


@source.command("set")
@click.argument("uri")
@click.argument("version", required=False)
@_revision_option
@as_agent()
async def set_version(me: Agent, uri: str, version: str | None, revision: str | None) -> None:
    """Publish VERSION for URI as typed; or with no VERSION, the real one of a file or URL."""
    if version is None:
        uri = source_uri(uri, revision)
        if (version := await _real_version(uri)) == MISSING:
            raise SourceUnavailable(f"{uri!r} does not exist")
    await _publish(me, uri, version)


@source.command()
@click.argument("targets", nargs=-1, required=True)
@_revision_option
@click.option("--every", type=Seconds(0.01), default=2, show_default=True)
@as_agent()
async def watch(me: Agent, targets: tuple[str, ...], revision: str | None, every: float) -> None:
    """Publish the real version of each file or URL now, and whenever it changes."""

    async def follow(uri: str) -> None:
        published = None
        while True:
            try:
                if (version := await _real_version(uri)) != published:
                    if published is None and version == MISSING:
                        raise click.UsageError(f"{uri!r} does not exist")
                    await _publish(me, uri, version)
                    published = version
            except (SourceUnavailable, Pending) as error:
                click.echo(printable(f"batonlog: {error}; trying again"), err=True)
                # A publication that is pending may yet be applied, so the next must not be skipped.
                published = published and ""
            await asyncio.sleep(every)

    await asyncio.gather(*(follow(source_uri(target, revision)) for target in targets))

"""A case's documents, moved in pieces and checked against their digest."""

import asyncio
import io
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Coroutine, Iterable
from hashlib import file_digest, sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from batonlog.credentials import PathLike
from batonlog.errors import DamagedDocument, refusal
from batonlog_events import protocol as p
from batonlog_events.limits import DOCUMENT_BYTES_MAX, DOCUMENT_PIECE_BYTES

if TYPE_CHECKING:
    from batonlog.agent import Agent

Value = TypeVar("Value")
# Bytes, or the path of a file.
Content = bytes | Path
_PIECES_IN_FLIGHT = 4


async def _in_order(calls: Iterable[Coroutine[Any, Any, Value]]) -> AsyncIterator[Value]:
    running: deque[asyncio.Task[Value]] = deque()
    try:
        for call in calls:
            running.append(asyncio.create_task(call))
            if len(running) == _PIECES_IN_FLIGHT:
                yield await running.popleft()
        while running:
            yield await running.popleft()
    finally:
        for task in running:
            task.cancel()


def _indexes(size: int) -> range:
    return range(-(-size // DOCUMENT_PIECE_BYTES))


async def upload(agent: "Agent", content: Content) -> tuple[str, int]:
    """Returns the digest and size for a `document` event."""
    if isinstance(content, str):
        raise TypeError("give a document as bytes, or as a pathlib.Path to its file")
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        if (size := file.seek(0, io.SEEK_END)) > DOCUMENT_BYTES_MAX:
            message = f"the document has {size:,} bytes; the limit is {DOCUMENT_BYTES_MAX:,}"
            raise refusal("too_large", message)
        file.seek(0)
        digest = (await asyncio.to_thread(file_digest, file, "sha256")).hexdigest()
        file.seek(0)
        pieces = (p.PutPiece(digest, i, file.read(DOCUMENT_PIECE_BYTES)) for i in _indexes(size))
        async for _ in _in_order(agent.query(p.BlobQuery(piece), object) for piece in pieces):
            pass
    await agent.query(p.BlobQuery(p.SealUpload(digest, size)), object)
    return digest, size


async def _checked_pieces(agent: "Agent", which: p.DocumentQuery) -> AsyncIterator[bytes]:
    """Raises at the end if they are not the document, so pass none on before that."""
    document = await agent.query(which, p.DocumentView)
    exact = p.DocumentQuery(which.name, which.handoff, which.case, document.version)
    queries = (p.BlobQuery(p.GetPiece(index), exact) for index in _indexes(document.size))
    digest = sha256()
    async for piece in _in_order(agent.query(query, bytes) for query in queries):
        digest.update(piece)
        yield piece
    if digest.hexdigest() != document.digest:
        raise DamagedDocument(
            f"version {document.version} of {document.name!r} does not match its digest"
        )


async def read(agent: "Agent", which: p.DocumentQuery) -> bytes:
    return b"".join([piece async for piece in _checked_pieces(agent, which)])


async def save(agent: "Agent", which: p.DocumentQuery, to: PathLike) -> None:
    """The file appears only when it is whole and checked."""
    target = Path(to)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".batonlog-") as folder:
        with (partial := Path(folder, "partial")).open("wb") as file:
            async for piece in _checked_pieces(agent, which):
                file.write(piece)
        partial.replace(target)

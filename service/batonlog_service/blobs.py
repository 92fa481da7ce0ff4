"""Documents' bytes in the JetStream object store, by uploader and digest, in pieces.

The uploader is part of the name, so that knowing a digest gives nobody the content. A piece is
never overwritten, so that a document can't be changed once it is cited.
"""

from collections.abc import AsyncIterator
from contextlib import suppress
from hashlib import sha256
from typing import Any

import msgspec
from nats.js import JetStreamContext
from nats.js.api import ObjectMeta, ObjectMetaOptions, ObjectStoreConfig
from nats.js.errors import BucketNotFoundError, NotFoundError
from nats.js.object_store import ObjectStore

from batonlog_events.limits import DOCUMENT_PIECE_BYTES
from batonlog_events.protocol import Delegated, GetPiece, PutPiece, SealUpload
from batonlog_events.verdict import Refusal
from batonlog_service.workspace import Workspace


def _piece_count(size: int) -> int:
    return -(-size // DOCUMENT_PIECE_BYTES)


class Blobs:
    def __init__(self, jetstream: JetStreamContext, workspace: Workspace) -> None:
        self._jetstream, self._replicas = jetstream, workspace.settings.replicas
        self._bucket = f"documents_{workspace.id}"
        self._opened: ObjectStore | None = None

    async def serve(self, asked: Delegated) -> Any:
        match msgspec.convert(asked.request, PutPiece | SealUpload | GetPiece):
            case PutPiece() as piece:
                await self.put(asked.author, piece.digest, piece.index, piece.data)
            case SealUpload() as upload:
                await self.seal(asked.author, upload.digest, upload.size)
            case GetPiece() as piece:
                if (document := asked.document) is None:
                    raise Refusal("invalid_query", "name the document to read")
                return await self.get(document.by, document.digest, piece.index)
        return None

    async def put(self, by: str, digest: str, index: int, data: bytes) -> None:
        if not await self._exists(name := f"{by}/{digest}/{index}"):
            one_chunk = ObjectMeta(
                name, options=ObjectMetaOptions(max_chunk_size=DOCUMENT_PIECE_BYTES)
            )
            await (await self._store()).put(name, data, one_chunk)

    async def get(self, by: str, digest: str, index: int) -> bytes:
        try:
            info = await (await self._store()).get_info(f"{by}/{digest}/{index}")
            # The store's own `get` leaves a consumer behind, and the broker allows only so many.
            subject = f"$O.{self._bucket}.C.{info.nuid}"
            return (await self._jetstream.get_last_msg(f"OBJ_{self._bucket}", subject)).data or b""
        except NotFoundError:
            raise Refusal("unknown_document", f"{by} has not uploaded this content") from None

    async def pieces(self, by: str, digest: str, size: int) -> AsyncIterator[bytes]:
        for index in range(_piece_count(size)):
            yield await self.get(by, digest, index)

    async def seal(self, by: str, digest: str, size: int) -> None:
        """Checks an upload against its digest. A wrong one is removed, to be sent again."""
        store, marker = await self._store(), f"{by}/{digest}/sealed"
        if await self._exists(marker):
            return
        found = sha256()
        async for piece in self.pieces(by, digest, size):
            found.update(piece)
        if found.hexdigest() == digest:
            await store.put(marker, b"1")
            return
        for index in range(_piece_count(size)):
            with suppress(NotFoundError):
                await store.delete(f"{by}/{digest}/{index}")
        raise Refusal("invalid_query", "the upload does not match its digest; did the file change?")

    async def _exists(self, name: str) -> bool:
        try:
            await (await self._store()).get_info(name)
        except NotFoundError:
            return False
        return True

    async def _store(self) -> ObjectStore:
        if self._opened is None:
            try:
                self._opened = await self._jetstream.object_store(self._bucket)
            except BucketNotFoundError:
                config = ObjectStoreConfig(replicas=self._replicas)
                self._opened = await self._jetstream.create_object_store(self._bucket, config)
        return self._opened

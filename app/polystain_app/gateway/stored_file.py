"""A stored object as a seekable file, so that a parser fetches only the blocks that it looks at."""

import io
from typing import TYPE_CHECKING

from polystain_service.store.storage import Storage

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

BLOCK_BYTES = 2**17


class StoredFile(io.RawIOBase):
    """Blocks are kept, because a parser jumps back and forth, and on S3 each miss is a request."""

    def __init__(self, storage: Storage, key: str, size_bytes: int) -> None:
        self._storage, self.name, self._size = storage, key, size_bytes
        self._position = 0
        self._blocks: dict[int, bytes] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: WriteableBuffer) -> int:
        target = memoryview(buffer).cast("B")
        wanted = max(0, min(len(target), self._size - self._position))
        done = 0
        while done < wanted:
            number, start = divmod(self._position + done, BLOCK_BYTES)
            piece = self._block(number)[start : start + wanted - done]
            if not piece:
                raise OSError("a stored result is shorter than its report says")
            target[done : done + len(piece)] = piece
            done += len(piece)
        self._position += done
        return done

    def _block(self, number: int) -> bytes:
        if number not in self._blocks:
            start = number * BLOCK_BYTES
            stop = min(start + BLOCK_BYTES, self._size)
            self._blocks[number] = b"".join(self._storage.read(self.name, start, stop))
        return self._blocks[number]

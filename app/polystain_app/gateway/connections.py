"""Bounds on connections, which uvicorn lacks: their number, and the time that a request's head may take."""

import asyncio
import resource
import time
from functools import cache

from uvicorn.protocols.http.h11_impl import H11Protocol

HEAD_SECONDS = 20
KEEP_ALIVE_SECONDS = 75
"""Longer than a proxy keeps an idle connection."""
MOST_CONNECTIONS = 2048
_CROWD, _CROWDED_READ_BYTES = 24, 2**15
"""A connection that stalls keeps a few reads in memory, and asyncio's take 256 KiB each."""
_OTHER_DESCRIPTORS = 450
"""For uploads' files, the database, the storage and webhooks."""
_BODY = b'{"title":"Service Unavailable","status":503,"code":"not_ready","detail":"too many connections; try again"}'
_REFUSAL = (
    b"HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/problem+json\r\nRetry-After: 5\r\n"
    b"Connection: close\r\nContent-Length: %d\r\n\r\n%s" % (len(_BODY), _BODY)
)


@cache
def most_connections() -> int:
    """It also takes as many file descriptors as those need and the system allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MOST_CONNECTIONS + _OTHER_DESCRIPTORS
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return max(allowed - _OTHER_DESCRIPTORS, allowed // 4)


class BoundedConnection(H11Protocol):
    _deadline: asyncio.TimerHandle | None = None
    _idle_since = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._end_if_idle_after(HEAD_SECONDS)
        if len(self.connections) > _CROWD:
            transport.max_size = _CROWDED_READ_BYTES  # type: ignore[attr-defined]
        if len(self.connections) > most_connections():
            others = (
                each for each in self.connections if isinstance(each, BoundedConnection) and each is not self
            )
            oldest = min(
                (each for each in others if each._is_idle()), key=lambda each: each._idle_since, default=self
            )
            if oldest is self:
                transport.write(_REFUSAL)
            self.connections.discard(oldest)
            oldest.transport.close()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if (
            len(self.connections) > _CROWD
            and not self._is_idle()
            and self.cycle.body
            and self.cycle.more_body
        ):
            self.flow.pause_reading()  # until the route asks for more

    def on_response_complete(self) -> None:
        self._end_if_idle_after(KEEP_ALIVE_SECONDS)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._deadline:
            self._deadline.cancel()
        super().connection_lost(exc)

    def _is_idle(self) -> bool:
        """With no request, half of one's head, or the rest of one that has been answered."""
        return self.cycle is None or self.cycle.response_complete

    def _end_if_idle_after(self, seconds: float) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._idle_since = time.monotonic()
        self._deadline = self.loop.call_later(seconds, self._end_if_idle)

    def _end_if_idle(self) -> None:
        if self._is_idle():
            self.transport.close()

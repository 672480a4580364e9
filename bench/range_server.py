"""An HTTP server on the loopback interface that answers range requests, with injected latency and faults."""

import asyncio
import contextlib
import dataclasses
import socket
import threading
import time
import urllib.parse
from collections.abc import Callable, Iterable, Iterator

_BARRIER_TIMEOUT_SECONDS = 10


@dataclasses.dataclass
class Exchange:
    """A request and its response. The times are those of `time.monotonic`."""

    target: str
    request_headers: dict[str, str]
    start_time: float
    end_time: float = 0
    offset: int = 0
    status: int = 404
    headers: dict[str, object] = dataclasses.field(default_factory=dict)
    body: bytes = b""
    size: int = 0
    """The size of the body that was sent."""


def count_round_trips(exchanges: Iterable[Exchange]) -> int:
    """Return the length of the longest chain of exchanges in which each starts after the previous one has ended."""
    count, end_time = 0, 0.0
    for exchange in sorted(exchanges, key=lambda exchange: exchange.end_time):
        if exchange.start_time >= end_time:
            count, end_time = count + 1, exchange.end_time
    return count


class RangeServer:
    """Serves `files` by their relative names, and an index page for each directory. It is a context manager."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files
        self.latency_seconds = 0.0
        self.inject_fault: Callable[[Exchange], object] | None = None
        """A function that may change each response before it is sent."""
        self.barrier_size = 0
        """The server responds only once this many requests are pending. It then resets this to 0."""
        self.exchanges: list[Exchange] = []
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[self._run()])
        self._stop_event = asyncio.Event()
        self._barrier_waiters: list[asyncio.Future[None]] = []

    def __enter__(self) -> "RangeServer":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stop_event.set)
        self._thread.join()
        self._loop.close()

    def count_sent_bytes(self) -> int:
        return sum(exchange.size for exchange in self.exchanges)

    async def _run(self) -> None:
        server = await asyncio.start_server(self._serve_connection, sock=self._socket, backlog=1024)
        await self._stop_event.wait()
        server.close()
        for task in (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _serve_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with (
            contextlib.closing(writer),
            contextlib.suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError),
        ):
            while await self._serve_request((await reader.readuntil(b"\r\n\r\n")).decode(), writer):
                await writer.drain()

    async def _serve_request(self, request: str, writer: asyncio.StreamWriter) -> bool:
        """Return whether the connection stays open, which it does not after an incomplete body."""
        request_line, *lines = request.splitlines()[:-1]
        method, target, _ = request_line.split()
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        exchange = Exchange(target, headers, time.monotonic())
        self._fill_response(exchange)
        if self.inject_fault:
            self.inject_fault(exchange)
        await self._wait_for_barrier()
        await asyncio.sleep(self.latency_seconds)
        exchange.headers.setdefault("Content-Length", len(exchange.body))
        is_complete = exchange.headers["Content-Length"] == len(exchange.body)
        body, exchange.body = b"" if method == "HEAD" else exchange.body, b""
        exchange.size, exchange.end_time = len(body), time.monotonic()
        self.exchanges.append(exchange)
        fields = "".join(f"{name}: {value}\r\n" for name, value in exchange.headers.items())
        writer.write(f"HTTP/1.1 {exchange.status} Status\r\n{fields}\r\n".encode() + body)
        return is_complete

    async def _wait_for_barrier(self) -> None:
        self._barrier_waiters.append(waiter := self._loop.create_future())
        if len(self._barrier_waiters) >= self.barrier_size:
            self.barrier_size = 0
            while self._barrier_waiters:
                self._barrier_waiters.pop().set_result(None)
        await asyncio.wait([waiter], timeout=_BARRIER_TIMEOUT_SECONDS)
        if not waiter.done():
            raise ConnectionError

    def _fill_response(self, exchange: Exchange) -> None:
        name = urllib.parse.unquote(exchange.target.partition("?")[0]).strip("/")
        if name not in self.files:
            return self._fill_index_page(exchange, name and f"{name}/")
        data = self.files[name]
        exchange.status, exchange.body = 200, data
        exchange.headers |= {"Accept-Ranges": "bytes", "ETag": f'"{hash(data):x}"'}
        if requested := exchange.request_headers.get("range"):
            first, last = requested.removeprefix("bytes=").split("-")
            offset = exchange.offset = int(first)
            exchange.body = data[offset : int(last or len(data)) + 1]
            exchange.status = 206 if exchange.body else 416
            exchange.headers["Content-Range"] = f"bytes {offset}-{offset + len(exchange.body) - 1}/{len(data)}"

    def _fill_index_page(self, exchange: Exchange, prefix: str) -> None:
        children = {"".join(name[len(prefix) :].partition("/")[:2]) for name in self.files if name.startswith(prefix)}
        if children:
            exchange.status, exchange.headers["Content-Type"] = 200, "text/html"
            exchange.body = "".join(f'<a href="{urllib.parse.quote(name)}">link</a>' for name in children).encode()


@contextlib.contextmanager
def serve(data: bytes) -> Iterator[tuple[str, list[int]]]:
    """Serves `data`. Yields the URL and a list to which the size of each response to a range request is appended."""
    sizes: list[int] = []
    with RangeServer({"image": data}) as server:
        server.inject_fault = lambda exchange: sizes.extend([len(exchange.body)] if exchange.status == 206 else [])
        yield f"{server.url}/image", sizes

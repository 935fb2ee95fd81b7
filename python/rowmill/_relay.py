"""Lets the children of a process, such as a DataLoader's workers, use its graphs on servers.

A child cannot share its parent's connection, and the job does not know it. So it samples by itself,
and hands its requests to a thread of the parent, which passes them on.
"""

import contextlib
import functools
import os
import secrets
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener

from rowmill import _core


@dataclass(frozen=True)
class Route:
    """How a child reaches one graph. It can be pickled."""

    address: str
    key: bytes
    graph: str
    servers: int

    def open(self) -> _core.Graph:
        """For a child. It connects once, and its threads take turns."""
        turn = threading.Lock()
        try:
            connection = Client(self.address, authkey=self.key)
        except OSError as error:
            raise _core.Error(_PARENT_GONE) from error

        def call(requests: Sequence[bytes]) -> list[bytes]:
            try:
                with turn:
                    connection.send((self.graph, requests))
                    replies: list[bytes] | Exception = connection.recv()
            except (OSError, EOFError) as error:
                raise _core.Error(_PARENT_GONE) from error
            if isinstance(replies, Exception):
                raise replies
            return replies

        return _core.relayed_graph(self.servers, call)


_PARENT_GONE = "the process that opened this graph has ended, or is on another machine"


class _Relay:
    """Listens on a Unix socket in a folder that only this user can enter."""

    def __init__(self) -> None:
        self.graphs: weakref.WeakValueDictionary[str, _core.Graph] = weakref.WeakValueDictionary()
        self.key = secrets.token_bytes(32)
        self.listener = Listener(family="AF_UNIX", backlog=128, authkey=self.key)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            with contextlib.suppress(AuthenticationError, ConnectionError, EOFError):
                child = self.listener.accept()
                threading.Thread(target=self._serve, args=(child,), daemon=True).start()

    def _serve(self, child: Connection) -> None:
        with child, contextlib.suppress(OSError, EOFError):
            while True:
                child.send(self._forward(*child.recv()))

    def _forward(self, name: str, requests: list[bytes]) -> list[bytes] | Exception:
        if (graph := self.graphs.get(name)) is None:
            return _core.Error("the process that opened this graph has deleted it")
        try:
            return graph.forward(requests)
        except _core.Error as error:
            return error


@functools.cache
def _relay_of(process: int) -> _Relay:
    return _Relay()


def offer(graph: _core.Graph) -> Route:
    """Children can use the graph for as long as this process holds it."""
    relay, name = _relay_of(os.getpid()), secrets.token_hex(8)
    relay.graphs[name] = graph
    return Route(relay.listener.address, relay.key, name, graph.servers())

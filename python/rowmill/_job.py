"""This process's part in a job: a worker with tables on servers, or one of those servers."""

import atexit
import itertools
import json
import math
import os
import secrets
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Literal, NoReturn

from rowmill import _core, _launch, _training
from rowmill._launch import JaxStore, Ranks, TorchStore

_lock = threading.RLock()
_current: "Job | None" = None


class Job:
    """What `init` returns. Tables and graphs made while it lasts are on its servers.

    rank, size: This worker's place from 0, and the number of workers.
    servers: How many servers there are. 0 in a process that stands alone.
    """

    def __init__(self, ranks: Ranks, mode: str, timeout: float) -> None:
        self.rank, self.size, self.servers, self.mode = ranks.rank, ranks.size, 0, mode
        self._timeout = timeout
        self._process = os.getpid()
        self._connection: _core.Connection
        self._host: _core.Host | None = None
        self._store: TorchStore | JaxStore | None = None
        # What `train` needs in order to go on with this job's `ps` tasks, if it has any.
        self._train_options: dict[str, object] | None = None
        self._numbers = itertools.count()
        self._forgotten: list[str] = []
        self._is_open = True

    def __repr__(self) -> str:
        return (
            f"Job(rank={self.rank}, size={self.size}, servers={self.servers}, mode={self.mode!r})"
        )

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._leave(None if isinstance(error, SystemExit) and not error.code else error)

    @property
    def bytes_sent(self) -> int:
        """To the servers, so far."""
        return self._connection.bytes_sent if self.servers else 0

    @property
    def bytes_received(self) -> int:
        return self._connection.bytes_received if self.servers else 0

    def barrier(self) -> None:
        """Waits for the other workers. Their steps go on without this one meanwhile."""
        self._gather("")

    def close(self) -> None:
        """Leaves the job, as exiting does. A rank that holds rows serves them until all leave."""
        self._leave(None)

    def _leave(self, error: BaseException | None, last_word: str = "") -> None:
        global _current
        if not self._is_open or os.getpid() != self._process:
            return
        self._is_open = False
        atexit.unregister(self._leave_at_exit)
        if _current is self:
            _current = None
        if self.servers:
            self._connection.leave(error is not None, repr(error) if error else last_word)
        host, self._host = self._host, None
        if host is not None and error is None:
            host.await_end(0)

    def _leave_at_exit(self) -> None:
        interactive = hasattr(sys, "ps1")
        try:
            self._leave(None if interactive else getattr(sys, "last_value", None))
        except _core.Error as error:
            print(f"error: {error}", file=sys.stderr)

    def _connect(self, key: _core.Key, book: _core.AddressBook, servers: int, tag: str) -> None:
        self._connection = _core.Connection(
            key, book, servers, self.rank, self.size, self._timeout, self.mode == "sync"
        )
        self.servers = servers
        # Only a task of this very job may be slow to start.
        is_standing = self._host is None and self._train_options is None
        self._connection.join(tag, self._timeout / 12 if is_standing else self._timeout * 2)
        modes = self._gather(self.mode)
        if len(set(modes)) > 1:
            raise _core.InputError(f"the workers' modes differ: {', '.join(modes)}")

    def _gather(self, mine: str) -> list[str]:
        return self._connection.meet(mine) if self.size > 1 else [mine]

    def _new_private_name(self) -> str:
        while self._forgotten:
            self._connection.tables.drop(self._forgotten.pop())
        return f"#{next(self._numbers)}"

    def _forget(self, table: str) -> None:
        """For a finalizer, which must not wait for servers. Other workers may still need it."""
        if self.size == 1:
            self._forgotten.append(table)


def init(
    argv: Sequence[str] | None = None,
    *,
    servers: str | Sequence[str] | None = None,
    mode: Literal["sync", "async"] | None = None,
    key_file: str | os.PathLike[str] | None = None,
    insecure: bool = False,
    timeout: float = 60,
) -> Job:
    """Joins the job that the command line or the launcher's variables describe.

    In a `ps` task it serves until the job ends, and then exits the process. With no job it returns
    one of a single worker, so that the same script runs alone.

    argv: Where to look for --ps_hosts, --worker_hosts, --job_name and --task_index.
    servers: `rowmill server`s, as HOST:PORT. By default $ROWMILL_SERVERS. If none are named and
        there are several ranks, each starts one inside itself.
    mode: Whether a step waits for every worker's gradients. By default $ROWMILL_MODE, or `sync`.
    key_file: The secret that all tasks share. By default $ROWMILL_KEY_FILE, or $ROWMILL_KEY.
    timeout: How many seconds a task may be away before the job fails.
    """
    global _current
    with _lock:
        if _current is not None and _current.servers:
            if (argv, servers, key_file) == (None, None, None) and mode in (None, _current.mode):
                return _current
            raise _core.InputError(
                "this process is already in a job. Call rowmill.init before making any table, or "
                "close that job first"
            )
        chosen = mode or os.environ.get("ROWMILL_MODE") or "sync"
        if chosen not in ("sync", "async"):
            raise _core.InputError(f"mode is {chosen!r}, but must be 'sync' or 'async'")
        if not (math.isfinite(timeout) and timeout >= 0.1):
            raise _core.InputError(f"timeout is {timeout}, but must be at least 0.1 seconds")
        flags = _launch.launch_flags(argv)
        placement = _launch.discover(flags)
        if placement is not None and placement.is_spare:
            sys.exit(0)
        file = os.fspath(key_file or os.environ.get("ROWMILL_KEY_FILE", ""))
        ranks = Ranks.of(placement)
        job = Job(ranks, chosen, timeout)

        def find_key() -> _core.Key:
            return _core.Key.find(file, _launch.state_folder(), insecure)

        addresses = _launch.split(servers or os.environ.get("ROWMILL_SERVERS", ""))
        if placement is not None and placement.addresses:
            addresses = placement.addresses
            security = {"key_file": file or None, "insecure": insecure, "timeout": timeout}
            job._train_options = {**flags, **security}
            if not placement.is_worker:
                _serve(find_key(), addresses[placement.index], timeout, job._train_options)
        try:
            if addresses:
                job._connect(find_key(), _core.AddressBook(addresses), len(addresses), ranks.tag)
            elif ranks.size > 1:
                has_key = bool(file or insecure or os.environ.get("ROWMILL_KEY"))
                _start_servers_in_ranks(job, ranks, find_key, has_key)
            if job._train_options is not None or (job.size > 1 and not TorchStore.is_available()):
                _prepare_torch_distributed(job, job._host.address if job._host else addresses[0])
        except BaseException as error:
            job._leave(error)
            raise
        atexit.register(job._leave_at_exit)
        _current = job
        return job


def _serve(key: _core.Key, address: str, timeout: float, options: dict[str, object]) -> NoReturn:
    host = _core.Host(key, _core.address_to_listen_on(address, 2 * timeout), _core.usable_cores())
    print(f"server listens on {host.address}", file=sys.stderr, flush=True)
    out = host.await_end(2 * timeout)
    del host
    if out:  # The workers have gone on to `train`, which has a coordinator.
        _training.run(options | {"out": out})
    sys.exit(0)


def _start_servers_in_ranks(
    job: Job, ranks: Ranks, find_key: Callable[[], _core.Key], has_key: bool
) -> None:
    store = job._store = _launch.open_store(ranks, 2 * job._timeout)
    spans_hosts = ranks.spans_hosts
    if store is not None:
        spans_hosts = len(set(store.gather("host", socket.gethostname()))) > 1
    # Whoever can reach the framework's store can already join the job, so it may carry the key.
    if store is None or has_key:
        key = find_key()
    else:
        key = _core.Key.of_secret(store.gather("key", secrets.token_hex())[0])
    own = "127.0.0.1"
    if spans_hosts:
        master = os.environ.get("MASTER_ADDR")
        own = _core.own_network_address() or (_launch.address_towards(master) if master else own)
    job._host = _core.Host(key, f"[{own}]:0" if ":" in own else f"{own}:0", 1)
    if store is not None:
        book = _core.AddressBook(store.gather("address", job._host.address))
    else:
        book = _core.AddressBook(ranks.size, _launch.state_folder(), ranks.tag)
        book.announce(ranks.rank, job._host.address)
    job._connect(key, book, ranks.size, "")


def _prepare_torch_distributed(job: Job, server: str) -> None:
    """Sets what `torchrun` would have, so that `init_process_group` works under any launcher."""
    master = ["", ""]
    if job.rank == 0:
        host = _launch.address_towards(server.rpartition(":")[0])
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as free:
            free.bind((host, 0))
            master = [host, str(free.getsockname()[1])]
    master = json.loads(job._gather(json.dumps(master))[0])
    names = ("MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE")
    for name, value in zip(names, [*master, str(job.rank), str(job.size)]):
        os.environ.setdefault(name, value)


def current() -> Job | None:
    return _current


def for_placing(distributed: bool | None) -> Job | None:
    """The job on whose servers a new table or graph belongs, or None if it is local."""
    if distributed is False:
        return None
    job = _current
    if job is None or not job.servers:
        # Ranks that each trained a table of their own would drift apart unnoticed.
        several_ranks = os.environ.get("WORLD_SIZE", "1") != "1" and "RANK" in os.environ
        in_group = _launch.process_group() or _launch.jax_processes()
        if several_ranks or in_group or os.environ.get("ROWMILL_SERVERS"):
            job = init(mode=job and job.mode)  # type: ignore[arg-type]
    if job is not None and job.servers:
        return job
    if distributed:
        raise _core.InputError(
            "distributed is true, but there are no servers. Name them in rowmill.init, or in "
            "ROWMILL_SERVERS"
        )
    return None


def once(job: Job | None, action: Callable[[], object]) -> None:
    """Worker 0 acts while the others wait. Its failure is raised in all."""
    if job is None or job.size == 1:
        action()
        return
    job.barrier()
    try:
        if job.rank == 0:
            action()
    except Exception as error:
        job._gather(json.dumps(str(error) or repr(error)))
        raise
    if failure := job._gather("")[0]:
        raise _core.Error(f"worker 0: {json.loads(failure)}")

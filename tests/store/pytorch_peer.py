"""PyTorch's half of pytorch_test.cpp.

Usage: server | idle-server USE_LIBUV | client PORT | plain-client PORT | rank PORT RANK
"""

import importlib
import os
import socket
import sys
from datetime import timedelta
from typing import Any

# By name, since the linters run without PyTorch.
torch: Any = importlib.import_module("torch")
dist: Any = importlib.import_module("torch.distributed")

TIMEOUT = timedelta(minutes=2)


def converse(store: Any) -> None:
    dist.PrefixStore("job", store).multi_set(["a", "b"], ["1", "2"])
    assert store.add("count", 40) == 40
    assert store.compare_set("leader", "", "python") == b"python"
    store.append("log", "python")
    store.set("from python", b"\0\xff")

    assert store.get("from c++") == b"\xfe\0"
    assert store.multi_get(["log", "count", "leader"]) == [b"python and c++", b"42", b"c++"]
    assert store.get("k" * 8191) == b"v" * (8 << 20)
    assert not store.check(["from python"])
    assert store.delete_key("log")
    assert sorted(store.list_keys()) == ["count", "from c++", "job/a", "job/b", "k" * 8191, "leader"]
    store.queue_push("queue", "first")
    assert store.queue_len("queue") == 1
    assert store.queue_pop("queue") == b"first"
    try:
        store.wait(["never"], timedelta(milliseconds=50))
    except dist.DistStoreError:
        store.set("checked", "")
    store.barrier("end", 2)


def converse_plainly(store: Any) -> None:
    store.multi_set(["log", "spare"], ["one", ""])
    store.append("log", ", two")
    assert store.add("count", 5) == 5
    assert store.compare_set("leader", "", "python") == b"python"
    assert store.multi_get(["log", "count"]) == [b"one, two", b"5"]
    assert store.delete_key("spare")


def serve() -> None:
    # Given only a host, PyTorch would listen on every interface.
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    print(port, flush=True)
    store = dist.TCPStore("127.0.0.1", port, 2, True, TIMEOUT, master_listen_fd=listener.detach())
    converse(store)
    store.wait(["goodbye"])


def serve_idly(*, use_libuv: bool) -> None:
    # An older libuv server takes no socket. Meson runs this where there is only loopback.
    store = dist.TCPStore("127.0.0.1", 0, 1, True, TIMEOUT, use_libuv=use_libuv)
    print(store.port, flush=True)
    store.wait(["goodbye"])


def add_up(store: Any, rank: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=TIMEOUT)
    total = torch.tensor([rank + 1])
    dist.all_reduce(total)
    assert total.item() == 3
    dist.destroy_process_group()


def connect(port: str) -> Any:
    return dist.TCPStore("127.0.0.1", int(port), timeout=TIMEOUT)


def main(role: str, *arguments: str) -> None:
    if role == "server":
        serve()
    elif role == "idle-server":
        serve_idly(use_libuv=arguments[0] == "1")
    elif role == "client":
        converse(connect(arguments[0]))
    elif role == "plain-client":
        converse_plainly(connect(arguments[0]))
    else:
        add_up(connect(arguments[0]), int(arguments[1]))


if __name__ == "__main__":
    main(*sys.argv[1:])

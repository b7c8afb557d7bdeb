"""Other people's libraries, measured like rungs. Each module here lists what it offers in PEERS."""

import functools
import importlib
import pkgutil

from harness.peers._peer import Peer


@functools.cache
def all_peers() -> dict[str, Peer]:
    names = (module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))
    peers = (peer for name in names for peer in importlib.import_module(f"{__name__}.{name}").PEERS)
    return {peer.rung.name: peer for peer in peers}


def named(name: str) -> Peer:
    return all_peers()[name]

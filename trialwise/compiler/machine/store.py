"""Compiled code on disk, shared between processes. A damaged or read-only store costs only time."""

import contextlib
import hashlib
import os
import uuid
from pathlib import Path

import platformdirs

CHECKSUM_BYTES = 32


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:40]


def _folder() -> Path:
    return Path(os.environ.get("TRIALWISE_CACHE") or platformdirs.user_cache_dir("trialwise")) / "compiled"


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def read(key: str) -> bytes | None:
    try:
        content = (_folder() / key).read_bytes()
    except OSError:
        return None
    payload = content[CHECKSUM_BYTES:]
    return payload if content[:CHECKSUM_BYTES] == _checksum(key, payload) else None


def write(key: str, payload: bytes) -> None:
    partial = _folder() / f"{key}.{uuid.uuid4().hex}"
    try:
        partial.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        partial.write_bytes(_checksum(key, payload) + payload)
        partial.replace(_folder() / key)
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()

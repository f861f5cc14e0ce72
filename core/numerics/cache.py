"""Files of compiled code. They only save time: one that is damaged or cannot be read counts as
missing, and one that cannot be written is done without."""

import hashlib
import secrets
from contextlib import suppress
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size


def read(file: Path) -> bytes | None:
    """Return what `write` stored, if it is whole."""
    with suppress(OSError):
        stored = file.read_bytes()
        digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if hashlib.sha256(content).digest() == digest:
            return content
    return None


def write(file: Path, content: bytes) -> None:
    """Store `content` behind its digest, so that other processes see all of it or none."""
    draft = file.with_name(f"{file.name}.{secrets.token_hex(8)}")
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)

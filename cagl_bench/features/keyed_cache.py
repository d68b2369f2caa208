"""A cache of small values by key, which many processes may read and fill at once.

Entries are written in groups, each a file that never changes: its keys, then each value with a CRC-32. That needs no
more of a shared file system than renaming, and makes far fewer files than there are pictures.
"""

import contextlib
import hashlib
import os
import re
import threading
import uuid
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ..atomic import replacing
from ..errors import UserError
from ..messages import say

KEY_BYTES = 16
_FILE_NAME = re.compile(r"\d+-\d+-\w{12}\.entries")


def key_of(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:KEY_BYTES]


class KeyedCache:
    def __init__(self, folder: Path, value_bytes: int) -> None:
        self.folder, self.value_bytes = folder, value_bytes
        self._file_of: dict[bytes, str] = {}
        self._seen: set[str] = set()
        self._mutex = threading.RLock()

    def read(self, keys: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """Those that are there and sound, in any order. Damaged ones are named and dropped."""
        wanted: dict[str, list[bytes]] = defaultdict(list)
        with self._mutex:
            self._scan()
            for key in keys:
                if name := self._file_of.get(key):
                    wanted[name].append(key)
        for name, members in wanted.items():
            values = self._sound_entries(name)
            yield from ((key, values[key]) for key in members if key in values)

    def count(self, keys: Iterable[bytes]) -> int:
        with self._mutex:
            self._scan()
            return sum(key in self._file_of for key in keys)

    def write(self, values: Mapping[bytes, bytes]) -> None:
        if not values:
            return
        keys = b"".join(values)
        path = self.folder / f"{len(values)}-{zlib.crc32(keys)}-{uuid.uuid4().hex[:12]}.entries"
        with self.writing(path), replacing(path) as file:
            file.write(keys + b"".join(value + _checksum(key, value) for key, value in values.items()))

    @contextlib.contextmanager
    def writing(self, path: Path) -> Iterator[None]:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield
        except OSError as error:
            raise UserError(
                f"cannot write {path} ({error.strerror or error}). Free some space, or set CAGL_CACHE_DIR; "
                "all that is cached so far is kept"
            ) from None

    def _scan(self) -> None:
        """Learn the keys of the files that are new."""
        while new := {name for name in self._names() if name not in self._seen}:
            for name in sorted(new):
                self._seen.add(name)
                count, checksum, _ = name.split("-")
                keys = self._content(name, int(count) * KEY_BYTES)
                if keys is not None and zlib.crc32(keys) == int(checksum):
                    self._file_of.update({keys[at : at + KEY_BYTES]: name for at in range(0, len(keys), KEY_BYTES)})
                else:
                    self._sound_entries(name)  # which moves them to a new file, hence the loop

    def _names(self) -> list[str]:
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        return [name for name in names if _FILE_NAME.fullmatch(name)]

    def _content(self, name: str, size: int = -1) -> bytes | None:
        try:
            with open(self.folder / name, "rb") as file:
                return file.read(size)
        except FileNotFoundError:  # another process has just mended it
            return None
        except OSError as error:
            raise UserError(f"cannot read {self.folder / name} ({error.strerror}); restore or delete it") from None

    def _sound_entries(self, name: str) -> dict[bytes, bytes]:
        if (content := self._content(name)) is None:
            return {}
        count, step, sound = int(name.partition("-")[0]), self.value_bytes + 4, {}
        for position in range(count):
            key, start = content[position * KEY_BYTES : (position + 1) * KEY_BYTES], count * KEY_BYTES + position * step
            value = content[start : start + self.value_bytes]
            if content[start + self.value_bytes : start + step] == _checksum(key, value):
                sound[key] = value
        if len(sound) < count:
            say(
                f"{self.folder / name} is damaged: {count - len(sound)} of its {count} entries fail their checksum, "
                "and only those are computed again"
            )
            self.write(sound)
            with self.writing(self.folder / name):
                (self.folder / name).unlink(missing_ok=True)
        return sound


def _checksum(key: bytes, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(4)

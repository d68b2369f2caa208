"""Finding a source under the data folder, and downloading it if it is not there."""

import glob
import hashlib
import os
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..atomic import file_lock
from ..errors import UserError, describe
from ..hashing import digest
from ..messages import say
from .files import first_present


@dataclass(frozen=True)
class Source:
    path: str
    """Where the download goes, relative to the data folder."""
    urls: Sequence[str]
    md5: str | None = None
    alternatives: Sequence[str] = ()
    """Other archives or unpacked folders that will do, in order of preference."""
    sha256: str | None = None

    def find(self, data_dir: Path) -> Path | None:
        return first_present(data_dir, (self.path, *self.alternatives))

    def get(self, data_dir: Path) -> Path:
        """The user's copy, or else a new download, which is checked against the checksums that are given."""
        if found := self.find(data_dir):
            return found
        target = data_dir / self.path
        if not self.urls:
            raise UserError(f"{target} is missing and has no address to download it from; put it there by hand")
        if target.is_symlink():
            raise UserError(
                f"{target} is a link to {target.readlink()}, which is missing; restore it or remove the link"
            )
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with file_lock(target.with_name(f".{target.name}.lock")):
                if not target.exists():
                    self._download(target)
        except OSError as error:
            raise UserError(
                f"{target} is missing and cannot be written ({error}). Put it there by hand, from {self.urls[0]}, "
                "or give another --data_dir"
            ) from None
        return target

    def verify(self, path: Path) -> None:
        """Check a file that stands where the download would. Call it when building a cache: it reads the whole file."""
        if path.is_file() and path.name == Path(self.path).name and (fault := self._mismatch(path)):
            raise UserError(f"{path} is corrupt ({fault}); delete it to download it again")

    def _mismatch(self, path: Path) -> str | None:
        for name, algorithm, expected in (("SHA-256", "sha256", self.sha256), ("MD5", "md5", self.md5)):
            if expected:
                with path.open("rb") as file:
                    checksum = hashlib.new(algorithm, usedforsecurity=False)
                    while block := file.read(1 << 20):
                        checksum.update(block)
                if checksum.hexdigest() != expected.lower():
                    return f"its {name} is not {expected}"
        return None

    def _download(self, target: Path) -> None:
        failures = []
        for url in self.urls:
            say(f"downloading {url}")
            partial = target.with_name(f".{target.name}.{digest(url)[:8]}.part")  # mirrors may differ
            try:
                self._fetch(url, partial)
            except (OSError, ValueError) as error:
                failures.append(f"{url} ({describe(error)})")
                continue
            if not target.exists():  # the user may have put their own copy there meanwhile
                os.replace(partial, target)
            for leftover in target.parent.glob(f".{glob.escape(target.name)}.*.part*"):
                leftover.unlink()
            return
        raise UserError(f"could not download {target.name}; tried {'; '.join(failures)}. Put it at {target} by hand")

    def _fetch(self, url: str, partial: Path) -> None:
        from .transfer import transfer  # requests is slow to import

        is_resumed = partial.exists()
        transfer(url, partial)
        fault = self._mismatch(partial)
        if not fault and (self.md5 or self.sha256 or _is_whole(partial, self.path)):
            return
        partial.unlink()
        if not is_resumed:
            raise OSError(f"wrong checksum: {fault}" if fault else "it sent a cut file")
        self._fetch(url, partial)


def _is_whole(path: Path, name: str) -> bool:
    if name.endswith((".tar", ".tar.gz", ".tgz")):
        try:
            with tarfile.open(path) as tar:
                return bool(tar.getnames())  # which reads to the end
        except (tarfile.TarError, EOFError, OSError, zlib.error):
            return False
    return zipfile.is_zipfile(path) if name.endswith(".zip") else path.stat().st_size > 0

"""Finding a source under the data folder, and downloading it if it is not there."""

import http.client
import os
import socket
import tarfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from ..errors import UserError, describe
from ..messages import say

TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Source:
    path: str
    """Where the download goes, relative to the data folder."""
    urls: Sequence[str]
    md5: str | None = None
    alternatives: Sequence[str] = ()
    """Other archives or unpacked folders that will do, in order of preference."""

    def find(self, data_dir: Path) -> Path | None:
        return next((data_dir / name for name in (self.path, *self.alternatives) if (data_dir / name).exists()), None)

    def get(self, data_dir: Path) -> Path:
        """The user's copy, or else a new download."""
        if found := self.find(data_dir):
            return found
        target = data_dir / self.path
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(target.with_name(f".{target.name}.lock")):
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
        from torchvision.datasets.utils import check_md5

        if self.md5 and path.is_file() and path.name == Path(self.path).name and not check_md5(path, self.md5):
            raise UserError(f"{path} is corrupt (its MD5 is not {self.md5}); delete it to download it again")

    def _download(self, target: Path) -> None:
        from torchvision.datasets.utils import download_url

        partial, failures = target.with_name(f".{target.name}.part"), []
        previous_timeout = socket.getdefaulttimeout()
        socket.setdefaulttimeout(TIMEOUT_SECONDS)
        try:
            for url in self.urls:
                say(f"downloading {url}")
                partial.unlink(missing_ok=True)
                try:
                    download_url(url, target.parent, partial.name, self.md5)
                except (OSError, RuntimeError, http.client.HTTPException) as error:
                    reason = "wrong checksum" if "corrupted" in str(error) else describe(error)
                    failures.append(f"{url} ({reason})")
                    continue
                if self.md5 or _is_what_its_name_says(partial, target.name):
                    os.replace(partial, target)
                    return
                failures.append(f"{url} (it sent a web page or a cut file)")
        finally:
            socket.setdefaulttimeout(previous_timeout)
            partial.unlink(missing_ok=True)
        raise UserError(f"could not download {target.name}; tried {'; '.join(failures)}. Put it at {target} by hand")


def _is_what_its_name_says(path: Path, name: str) -> bool:
    if name.endswith(".zip"):
        return zipfile.is_zipfile(path)
    if name.endswith((".tar", ".tar.gz", ".tgz")):
        return tarfile.is_tarfile(path)
    with path.open("rb") as file:
        return not file.read(256).lstrip().lower().startswith((b"<!doctype", b"<html"))

"""Finding a source under the data folder, and downloading it if it is not there."""

import hashlib
import http.client
import os
import re
import shutil
import tarfile
import urllib.request
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..atomic import file_lock
from ..errors import UserError, describe
from ..messages import say
from .files import first_present

TIMEOUT_SECONDS = 60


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
        partial, failures = target.with_name(f".{target.name}.part"), []
        try:
            for url in self.urls:
                say(f"downloading {url}")
                try:
                    _transfer(url, partial)
                except (OSError, ValueError, http.client.HTTPException) as error:
                    failures.append(f"{url} ({describe(error)})")
                    continue
                if fault := self._mismatch(partial):
                    failures.append(f"{url} (wrong checksum: {fault})")
                elif not (self.md5 or self.sha256 or _is_what_its_name_says(partial, target.name)):
                    failures.append(f"{url} (it sent a web page or a cut file)")
                else:
                    if not target.exists():  # the user may have put their own copy there meanwhile
                        os.replace(partial, target)
                    return
        finally:
            partial.unlink(missing_ok=True)
        raise UserError(f"could not download {target.name}; tried {'; '.join(failures)}. Put it at {target} by hand")


class _NoDowngrade(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, request: urllib.request.Request, *details: Any) -> Any:  # type: ignore[override]
        redirected = super().redirect_request(request, *details)
        if redirected and request.type == "https" and redirected.type != "https":
            raise OSError(f"it leads to {redirected.full_url}, which is not encrypted")
        return redirected


def _transfer(url: str, path: Path) -> None:
    """One request. torchvision's `download_url` makes two, retries over plain HTTP and keeps a cut file."""
    from tqdm import tqdm

    if shared := re.match(r"https://(?:drive|docs)\.google\.com/file/d/([\w-]+)", url):  # a page, not the file
        url = f"https://drive.usercontent.google.com/download?id={shared[1]}&export=download&confirm=t"
    request = urllib.request.Request(url, headers={"User-Agent": "cagl-bench"})
    with urllib.request.build_opener(_NoDowngrade).open(request, timeout=TIMEOUT_SECONDS) as reply:
        promised = int(reply.headers.get("Content-Length", 0))
        with path.open("wb") as file, tqdm.wrapattr(file, "write", promised, leave=False, delay=1) as counted:
            shutil.copyfileobj(reply, counted)
            file.flush()
            os.fsync(file.fileno())
    if (received := path.stat().st_size) < max(promised, 1):
        raise OSError(f"it sent a cut file, {received:,} of {promised:,} bytes")


def _is_what_its_name_says(path: Path, name: str) -> bool:
    if name.endswith(".zip"):
        return zipfile.is_zipfile(path)
    if name.endswith((".tar", ".tar.gz", ".tgz")):
        try:
            with tarfile.open(path) as tar:
                return bool(tar.getnames())  # which reads to the end
        except (tarfile.TarError, EOFError, OSError, zlib.error):
            return False
    with path.open("rb") as file:
        return not file.read(256).lstrip().lower().startswith((b"<!doctype", b"<html"))

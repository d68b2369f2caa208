"""Fetching one address into a file, and going on where that file ends."""

import os
import re
import ssl
import urllib.request
from pathlib import Path

import requests
import urllib3
from tqdm import tqdm

TIMEOUT_SECONDS, FRUITLESS_TRIES, BLOCK_BYTES = 60, 3, 1 << 16
RETRY = urllib3.Retry(
    total=4,
    connect=2,
    other=0,
    backoff_factor=1,
    status_forcelist=(429, 500, 502, 503, 504),
    raise_on_status=False,
    retry_after_max=120,
)


def transfer(url: str, path: Path) -> None:
    """It tries again for as long as that brings more of the file."""
    if shared := re.match(r"https://(?:drive|docs)\.google\.com/file/d/([\w-]+)", url):  # a page, not the file
        url = f"https://drive.usercontent.google.com/download?id={shared[1]}&export=download&confirm=t"
    if not url.startswith(("http:", "https:")):  # such as ftp or file
        urllib.request.urlretrieve(url, path)
        return
    sizes = [_size(path)]
    with _session(url) as session:
        while max(sizes[:-FRUITLESS_TRIES], default=-1) < max(sizes):
            try:
                return _request(session, url, path)
            except urllib3.exceptions.HTTPError:  # from the body; requests wraps those that come before it
                sizes.append(_size(path))
    raise OSError(f"it sent a cut file of {sizes[-1]:,} bytes; the next try goes on from there")


def _session(url: str) -> requests.Session:
    session = requests.Session()
    session.headers.update({"User-Agent": "cagl-bench", "Accept-Encoding": "identity"})
    session.verify = ssl.get_default_verify_paths().cafile or True  # the system's certificates, if it has any
    session.adapters.clear()  # so that no redirect leads from https to http
    for scheme in {"https", url.partition(":")[0]}:
        session.mount(f"{scheme}://", requests.adapters.HTTPAdapter(max_retries=RETRY))
    return session


def _request(session: requests.Session, url: str, path: Path) -> None:
    version, start = path.with_suffix(".part-version"), _size(path)
    headers = {"Range": f"bytes={start}-"} if start else {}
    if start and _size(version):
        headers["If-Range"] = version.read_text()  # if the file has changed since, the server sends all of it
    with session.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as reply:
        if start and reply.status_code == requests.codes.range_not_satisfiable:
            return  # nothing was missing
        is_rest = reply.status_code == requests.codes.partial_content
        block = b"" if is_rest else reply.raw.read(256)
        is_page = block.lstrip().lower().startswith((b"<!doctype html", b"<html")) and ".htm" not in path.name
        if is_page and re.search(rb"(?i)quota exceeded|too many users have", block + reply.raw.read(1 << 20)):
            raise OSError("the file is over Google Drive's download quota; try again in a day, or use a browser")
        reply.raise_for_status()
        if is_page:
            raise OSError("it sent a web page")
        if not is_rest:
            start, tag = 0, reply.headers.get("ETag", "W/")
            path.write_bytes(b"")
            version.write_text(reply.headers.get("Last-Modified", "") if tag.startswith("W/") else tag)
        total = start + int(reply.headers.get("Content-Length", 0))
        with path.open("ab") as file, tqdm.wrapattr(file, "write", total, initial=start, leave=False, delay=1) as bar:
            bar.write(block)
            while block := reply.raw.read1(BLOCK_BYTES):
                bar.write(block)
            file.flush()
            os.fsync(file.fileno())


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0

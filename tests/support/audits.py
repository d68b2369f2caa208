"""Running an audit on made-up pictures, and reading what it wrote."""

import html
import json
import re

import pandas as pd
from shortcut_pictures import BACKBONE

from cagl_bench import audit_pictures


def run(source, output_dir=None, **options):
    return audit_pictures(source, output_dir or source.parent / "audit", **BACKBONE | options)


def summary(result):
    return json.loads(result.findings.read_bytes())


def words(result):
    body = result.report.read_text().partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body.replace("<wbr>", ""))).split())


def write_manifest(file, rows):
    pd.DataFrame(rows).to_csv(file, index=False)
    return file

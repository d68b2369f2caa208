"""An audit from start to end."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, get_args

from ..errors import UserError
from ..examples.listing import Layout
from ..features.feature_model import FILE_NAME, save_linear_model
from ..loading.plugin_files import load_plugin_files
from ..messages import say
from ..plugin.devices import features_on
from ..predictor.finding import Location
from ..store.outputs import OutputKind, check_owned, write_owned
from ..vision.frozen import Backbone, canonical_name
from .own_predictions import read_predictions
from .page import render_audit
from .pictures import list_examples, load_pictures, numbered
from .source import explaining_options, read_source
from .summary import summary
from .table import write_table
from .verdict import HEADLINES, Verdict, examine

FEATURES, IMAGE_SIZE = "dinov2", 196
"""At 196 pixels DINOv2 takes a quarter less time than at its usual 224."""
IMAGE_SIZES, BITS = range(8, 1025), range(8, 17)
MAX_PHRASES, MAX_PHRASE_LENGTH = 100, 200
OUTPUT = OutputKind("audit", "give another --output_dir", ".audit-checksums.json")
REPORT, TABLE, FINDINGS, MODEL = "report.html", "pictures.csv", "findings.json", "model"
FILES = (REPORT, TABLE, FINDINGS, f"{MODEL}/{FILE_NAME}")


class Audit(NamedTuple):
    has_shortcut: bool
    headline: str
    report: Path
    table: Path
    model: Path
    """The better of the plain and the corrected one."""
    verdict: Verdict
    findings: Path


def audit_pictures(
    pictures: Location,
    output_dir: Location,
    *,
    predictions: Location | None = None,
    contexts: str | Iterable[str] = (),
    ignore: str | Iterable[str] = (),
    features: str | Path = FEATURES,
    image_size: int | None = None,
    layout: Layout = "auto",
    bits: int | None = None,
    device: str = "auto",
    data_dir: Location | None = None,
    plugins: Iterable[Location] = (),
) -> Audit:
    """What `python -m cagl_bench.audit` does. `pictures` is a folder, an archive, a manifest or a data set."""
    folder = Path(output_dir).expanduser().absolute()
    for name, number, allowed in (("image_size", image_size, IMAGE_SIZES), ("bits", bits, BITS)):
        if number is not None and number not in allowed:
            raise UserError(f"{name} is {number}; give a whole number from {allowed[0]} to {allowed[-1]}")
    if layout not in get_args(Layout):
        raise UserError(f"layout is '{layout}'; give one of {', '.join(get_args(Layout))}")
    suspicions, ignored = _phrases("contexts", contexts), _phrases("ignore", ignore)
    if suspicions and "named" in map(str.casefold, ignored):
        raise UserError(
            "the contexts are named attributes, so ignoring those would skip them; leave out one of the two"
        )
    load_plugin_files([Path(path).expanduser() for path in plugins])
    with explaining_options(os.fspath(pictures)):
        given = read_source(os.fspath(pictures), layout, Path(data_dir).expanduser() if data_dir else None)
    source = given.path
    if source.is_dir() and folder.resolve().is_relative_to(source.resolve()):
        raise UserError(f"{folder} lies inside {source}, where it would pass for data; give an --output_dir outside it")
    check_owned(OUTPUT, folder, FILES)
    backbone = Backbone(features, image_size or (IMAGE_SIZE if canonical_name(features) == FEATURES else None))
    examples, notes = list_examples(source, given.collection)
    for line in given.collection.overview():
        say(line)
    own_classes = None
    if predictions is not None:
        own_classes, own_notes = read_predictions(Path(predictions).expanduser(), examples)
        notes += own_notes
    with features_on(device), explaining_options(os.fspath(pictures)):
        loaded = load_pictures(source, examples, notes, backbone, bits or given.bits, given.keeps_leaks, given.exact)
    own = None
    if own_classes is not None:
        own = numbered([own_classes.get(example.file, "") for example in loaded.examples], ["", *loaded.classes]) - 1
    with features_on(device):
        found = examine(loaded, suspicions, ignored, own)
    with write_owned(OUTPUT, folder, FILES) as scratch:
        (scratch / REPORT).write_text(render_audit(source, loaded, found, own), "ascii")
        (scratch / FINDINGS).write_text(json.dumps(summary(loaded, found), indent=1) + "\n", "ascii")
        write_table(scratch / TABLE, loaded, found, found.model.predicted if own is None else own)
        save_linear_model(
            scratch / MODEL,
            backbone=backbone,
            framing=loaded.framing,
            classes=loaded.classes,
            weight=found.model.weight,
            bias=found.model.bias,
        )
    verdict, files = found.verdict, (folder / REPORT, folder / TABLE, folder / MODEL)
    return Audit(verdict == "shortcut", HEADLINES[verdict], *files, verdict, folder / FINDINGS)


def _phrases(option: str, given: str | Iterable[str]) -> list[str]:
    phrases = [" ".join(phrase.split()) for phrase in ([given] if isinstance(given, str) else given)]
    if len(phrases) > MAX_PHRASES or not all(
        0 < len(phrase) <= MAX_PHRASE_LENGTH for phrase in phrases if option == "contexts"
    ):
        raise UserError(
            f"{option} takes up to {MAX_PHRASES} phrases of 1 to {MAX_PHRASE_LENGTH} characters, such as 'on a leash'"
        )
    return list(dict.fromkeys(phrases))

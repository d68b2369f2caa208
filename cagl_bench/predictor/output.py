"""The rules for the two files that `predict` writes."""

from pathlib import Path

from ..errors import UserError
from ..store.outputs import OutputKind, check_owned

OUTPUT = OutputKind("predict", "give another name")
FORMATS = (".csv", ".tsv", ".xlsx", ".xls", ".json", ".jsonl", ".parquet", ".onnx", ".pt", ".pth", ".safetensors")


def check_output(path: Path, suffix: str) -> None:
    """Any name will do, unless it promises another format."""
    check_owned(OUTPUT, path.parent, [path.name])
    if path.suffix.lower() in FORMATS and path.suffix.lower() != suffix:
        raise UserError(f"{path} would hold {suffix[1:].upper()}, the only format written; name it {path.stem}{suffix}")

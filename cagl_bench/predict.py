"""`python -m cagl_bench.predict`, and the same as functions."""

import sys

from .commands.predict import main
from .predictor.onnx_file import export_onnx
from .predictor.table import predict_pictures as predict

__all__ = ["export_onnx", "main", "predict"]

if __name__ == "__main__":
    sys.exit(main())

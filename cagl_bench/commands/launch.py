"""`sweep launch` and `train`, from their flags to their tables and exit codes."""

import argparse
import sys
from typing import Any

from ..launch.launcher import launch_sweep
from ..launch.order import FLAGS, Order, make_order
from ..messages import say
from ..report.additions import Additions
from ..report.printing import report
from ..results.scores import TableView


def launch(args: argparse.Namespace) -> int:
    return carry_out(make_order(args.sweep, order_flags(args)))


def order_flags(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(args).items() if name in FLAGS}


def carry_out(order: Order) -> int:
    launched = launch_sweep(order)
    if launched.preview is not None:
        print(launched.preview)
        return 0
    if launched.stopped:
        return 128 + launched.signal if launched.signal else 1
    if launched.states & {"queued", "running", "unknown"}:
        say(f"follow it with: python -m cagl_bench.sweep status --output_dir {order.root}")
        return int("failed" in launched.states)
    request = order.request
    sys.stdout.write(
        report(launched.results(), TableView(request.selection), additions=Additions(test_bias=request.test_bias))
    )
    if "failed" in launched.states:
        say("some runs failed; `sweep status` shows their logs, and --retry_failed runs them again")
    return int(bool(launched.states - {"done", "stopped"}))

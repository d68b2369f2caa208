"""`--tensorboard`: a run's records as an event file in its folder, written as they come."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator, Sequence

from ..errors import UserError
from ..store.run_folder import EVENTS_SUFFIX, Record, RunFolder


def check_available() -> None:
    if not importlib.util.find_spec("tensorboard"):
        raise UserError("--tensorboard needs TensorBoard; install it with `pip install tensorboard`")


@contextlib.contextmanager
def event_writer(folder: RunFolder, earlier: Sequence[Record]) -> Iterator[Callable[[Record], None]]:
    """Starts a new file with the `earlier` records. That of a killed run may go beyond the step that it resumes at."""
    check_available()
    from torch.utils.tensorboard import SummaryWriter

    def write(record: Record) -> None:
        for group, values in {**record["metrics"], "losses": record["losses"]}.items():
            for name, value in values.items():
                if isinstance(value, int | float):
                    writer.add_scalar(f"{group}/{name}", value, record["step"])
        writer.flush()

    folder.remove_events()
    # purge_step tells a TensorBoard that is already watching to forget the old file.
    with SummaryWriter(str(folder.path), purge_step=0, filename_suffix=EVENTS_SUFFIX) as writer:
        for record in earlier:
            write(record)
        yield write

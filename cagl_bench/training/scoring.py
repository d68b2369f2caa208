"""What a sweep asks its runs to record and to keep. None of it is part of a run's identity."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..code.installed import is_installed_plugin
from ..loading.run_plugins import Plugin, PluginReader
from ..protocol import metric_catalogue, selection
from ..protocol.metric_catalogue import Metric


@dataclass(frozen=True)
class Scoring:
    select_by: str = ""
    """In place of the data set's own."""
    metrics: Mapping[str, Metric] = field(default_factory=dict, hash=False)
    """Those of plugins."""
    rules: Mapping[str, selection.Sight] = field(default_factory=dict, hash=False)
    """The plugins' rules whose weights are kept."""
    selection: str = ""
    """The launch's own rule."""

    def plugins(self) -> set[Plugin]:
        metrics = {Plugin(metric_catalogue.FUNCTIONS.kind, name) for name in self.metrics}
        return metrics | {Plugin(selection.FUNCTIONS.kind, name) for name in self.rules}

    def described(self, reader: PluginReader) -> dict[str, dict[str, Any]]:
        """For a run's description. An installed package alone can change between the launch and the run."""
        described = {name: metric._asdict() for name, metric in self.metrics.items()}
        for name, metric in described.items():
            if is_installed_plugin(metric_catalogue.FUNCTIONS.get(name).__module__):
                metric["code"] = metric_catalogue.code_of(name, reader)
        return described

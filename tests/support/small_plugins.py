"""Plugin files whose runs log one number, the `factor`, which shows what they read."""

from cagl_bench.store.plan import StoredPlan
from cagl_bench.store.run_folder import RunFolder

SMALL = ["--datasets", "ColoredDigits", "--steps", "3", "--checkpoint_freq", "3", "--n_trials", "1"]
METHOD = """
import torch.nn.functional as F
from cagl_bench import Algorithm, register_algorithm
{top}

@register_algorithm("{name}")
class Method(Algorithm):
    {member}
    def loss(self, batch):
        {inner}
        self.log(factor={factor})
        return F.cross_entropy(self.network(batch.x), batch.y)
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def method(path, top="import factors", factor="factors.FACTOR", inner="pass", name="Mine", member=""):
    return write(path, METHOD.format(top=top, factor=factor, inner=inner, name=name, member=member))


def logged_factors(root):
    runs = (RunFolder(root / path) for path in StoredPlan.read(root).run_paths())
    return [run.state().records[-1]["losses"]["factor"] for run in runs]

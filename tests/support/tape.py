"""A stand-in for a CUDA graph."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

READS_BACK = {"_local_scalar_dense", "nonzero", "_unique2", "unique_consecutive"}


def alias(tensor):
    return tensor.new_empty(0).set_(tensor)


class Tape(TorchDispatchMode):
    """Stands in for a CUDA graph on the CPU: it repeats the same operations on the same tensors, with no Python."""

    lr_type = torch.float64

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        outputs = operation(*args, **(kwargs or {}))
        if operation.namespace == "aten" and not operation.is_view and torch.Tag.inplace_view not in operation.tags:
            # Aliases keep their shapes, whatever is done to the originals.
            self.calls.append((operation, *tree_map_only(torch.Tensor, alias, (args, kwargs or {}, outputs))))
        return outputs

    def _taken(self, work):
        self.calls = []
        with self:
            work()
        return self.calls

    def waits(self, work):
        return any(operation.overloadpacket.__name__ in READS_BACK for operation, *_ in self._taken(work))

    def record(self, work):
        calls = self._taken(work)

        @torch.no_grad()
        def again():
            for operation, args, kwargs, outputs in calls:
                for old, new in zip(tree_leaves(outputs), tree_leaves(operation(*args, **kwargs)), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)

        return again

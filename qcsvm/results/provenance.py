"""What a run took from its machine and from its data, recorded so that it can be reproduced."""

from dataclasses import dataclass

from qcsvm.core.environment import Processor, processor, source_hash
from qcsvm.core.files import csv_bytes
from qcsvm.data.dataset import Dataset
from qcsvm.model.model import Model


@dataclass(frozen=True)
class MachineFacts:
    """The properties of the machine and of the installed code that can change a run's results."""

    memory_budget: int  # in bytes
    processor: Processor
    # The arithmetic in which this machine ran the pretrained network, such as `int8`; or None.
    network_arithmetic: str | None
    source_hash: str

    @classmethod
    def of(cls, model: Model, memory_budget: int) -> "MachineFacts":
        """Describe this machine, on which the model has just been trained."""
        steps = (step for branch in model.branches for step in branch.transforms)
        backbones = filter(None, (getattr(step, "backbone", None) for step in steps))
        # A network that PyTorch runs has no choice of arithmetic.
        used = {getattr(backbone, "arithmetic_here", "float32") for backbone in backbones}
        return cls(memory_budget, processor(), ", ".join(sorted(used)) or None, source_hash())


def examples_csv(dataset: Dataset) -> bytes:
    """Return examples.csv: the name, label and content hash of each photo or table row."""
    rows = zip(dataset.names, dataset.labels, dataset.hashes, strict=True)
    return csv_bytes(["path", "label", "sha256"], rows)

"""How often the kind of a defect was named rightly."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from qcsvm.core.arrays import Mask
from qcsvm.data.labels import distinct, label_key


@dataclass(frozen=True)
class NamedKinds:
    """Over the defective examples that were caught."""

    count: int
    right: int
    confusion: dict[str, dict[str, int]]  # by label, and then by the kind that was named

    @classmethod
    def of(
        cls, labels: Sequence[str], kinds: Sequence[str], is_defective: Mask
    ) -> "NamedKinds | None":
        examples = zip(labels, kinds, is_defective.tolist(), strict=True)
        pairs = Counter((label, kind) for label, kind, counts in examples if kind and counts)
        if not pairs:
            return None
        found, named = (distinct(pair[side] for pair in pairs) for side in (0, 1))
        right = sum(n for (label, kind), n in pairs.items() if label_key(label) == label_key(kind))
        confusion = {label: {kind: pairs[label, kind] for kind in named} for label in found}
        return cls(pairs.total(), right, confusion)

    @property
    def sentence(self) -> str:
        return (
            f"The kind was right for {self.right:,} of the {self.count:,} defects that were caught."
        )

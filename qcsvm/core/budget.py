"""The memory rule: what may be used, less the program and the arrays that are held."""

from dataclasses import dataclass, replace

from qcsvm.core.errors import QcsvmError
from qcsvm.core.memory import PROGRAM_BYTES, gigabytes


@dataclass(frozen=True)
class Budget:
    total: int
    taken: int = PROGRAM_BYTES

    @property
    def free(self) -> int:
        return self.total - self.taken

    def less(self, held: int) -> "Budget":
        return replace(self, taken=self.taken + held)

    def require(self, needed: int, what: str, advice: str) -> None:
        if needed > self.free:
            raise QcsvmError(
                f"{what} needs about {gigabytes(self.taken + needed)}, but the memory budget is "
                f"{gigabytes(self.total)}.\n{advice}"
            )

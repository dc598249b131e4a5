"""What passes from one translated part of a model to the next."""

from dataclasses import dataclass

from qcsvm.core.errors import QcsvmError
from qcsvm.deploy.export.graph import Tensor


@dataclass(frozen=True)
class Grid:
    """The tokens of one photo."""

    tokens: Tensor  # (count, width)
    summary: Tensor  # (layers, statistics, width)
    shape: tuple[int, int]
    cells: Tensor  # for each token, its position in the flattened grid
    # For each position: whether it has a token, and which.
    has_token: Tensor
    numbers: Tensor
    layer_count: int
    channels: int

    def layer(self, number: int) -> Tensor:
        """One layer of the tokens, at length 1."""
        start = number * self.channels
        return self.tokens[:, start : start + self.channels] * self.layer_count**0.5


@dataclass(frozen=True)
class Flow:
    """Pictures of shape (count, channels, height, width), or else a vector for each example."""

    tensor: Tensor
    picture: tuple[int, int, int] | None = None  # height, width, channels
    # A deep frame counts as one where all its levels are whole, which only the graph can tell.
    is_eight_bit: bool | Tensor = False
    # A factor that is still to be applied, so that whole gray levels stay exact.
    scale: float = 1.0
    # Each is (count, 1), and 1 where rounding may have made a choice other than the model's.
    close_calls: tuple[Tensor, ...] = ()
    grid: Grid | None = None
    map: Tensor | None = None  # (1, rows, columns) of the grid

    @property
    def vectors(self) -> Tensor:
        return self.tensor.transpose(0, 2, 3, 1).reshape(0, -1) if self.picture else self.tensor

    @property
    def shape(self) -> tuple[int, int, int]:
        assert self.picture is not None
        return self.picture

    def by_depth(self, if_eight_bit: Tensor, otherwise: Tensor) -> Tensor:
        if isinstance(self.is_eight_bit, Tensor):
            return self.is_eight_bit.choose(if_eight_bit, otherwise)
        return if_eight_bit if self.is_eight_bit else otherwise


def refusal(what: str) -> QcsvmError:
    return QcsvmError(
        f"The model's {what} cannot be exported to ONNX. Train without it, or run the model with "
        "qcsvm watch, qcsvm serve or qcsvm.load."
    )

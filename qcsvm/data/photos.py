"""Some photos of a data set, whose pixels are fetched when a step asks for them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, slices
from qcsvm.core.geometry import Frame, scaling, shift
from qcsvm.core.memory import Budget
from qcsvm.core.progress import Progress
from qcsvm.core.records import fingerprint
from qcsvm.core.rows import Rows, stacked
from qcsvm.core.threads import ordered_map
from qcsvm.data.images import resized, size_with_area

Shape = tuple[int, int, int]  # height, width and channels
_OVERVIEW_AREA = 320 * 320
_PIXELS_A_TASK = 200_000


def reduced(picture: Array) -> Array:
    """In its own shape, and no larger than an overview."""
    size = size_with_area(picture.shape[1], picture.shape[0], _OVERVIEW_AREA)
    return at_size(picture, size)


def cache_key(digest: int, shape: Sequence[int]) -> str:
    return f"{digest:016x}-{'x'.join(map(str, shape))}"


def is_reduced(shape: Sequence[int]) -> bool:
    """Whether `reduced` leaves such a picture as it is."""
    return shape[0] * shape[1] <= _OVERVIEW_AREA


def at_size(picture: Array, size: tuple[int, int]) -> Array:
    return picture if picture.shape[1::-1] == size else resized(picture, size)


def resized_mask(mask: Mask, size: tuple[int, int]) -> Mask:
    """However much it shrinks, a marked pixel leaves a mark."""
    return at_size(mask[..., None].astype(np.float32), size)[..., 0] > 0


def mask_in(frame: Frame, mask: Mask) -> Mask:
    """A mask of the frame's source, as the frame's picture shows it."""
    width, height = np.rint(frame.size * frame.pixel_sides).clip(1).astype(int).tolist()
    unscaled = frame.resized((width, height)).sample(mask.astype(np.uint8), order="nearest")
    return resized_mask(unscaled > 0, frame.size)


@dataclass(frozen=True)
class Photos:
    """`index` picks the photos. Every other field goes by their numbers in the store."""

    index: Indices
    read: Callable[[int], Array]
    read_mask: Callable[[int], Mask | None]
    shapes: Array
    keys: Array
    # What the store has at hand: reduced copies, and all pixels where a step needs them at once.
    read_reduced: Callable[[int], Array] | None = None
    held: Rows | None = None
    read_frame: Callable[[int], Frame] | None = None  # None for the photos as they were read
    # Where all pictures are located cut-outs: the pixels that are the part's, and not ignored.
    outline: Mask | None = None

    @classmethod
    def of(cls, pictures: Sequence[Array]) -> "Photos":
        """Pictures that are in memory, and have no masks."""
        shapes = np.array([picture.shape for picture in pictures])
        keys = np.array([int(fingerprint(picture)[:16], 16) for picture in pictures], np.uint64)
        return cls(np.arange(len(pictures)), pictures.__getitem__, lambda _: None, shapes, keys)

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: Indices | slice) -> "Photos":
        return replace(self, index=self.index[rows])

    @property
    def picture(self) -> Shape | None:
        """None where the sizes differ."""
        shapes = self.shapes[self.index]
        return tuple(shapes[0].tolist()) if (shapes == shapes[0]).all() else None

    @property
    def sizes(self) -> list[tuple[int, int]]:
        """Width and height."""
        return [(width, height) for height, width, _ in self.shapes[self.index].tolist()]

    @property
    def digests(self) -> Array:
        """A number for each photo, which only photos of the same pixels share."""
        return self.keys[self.index]

    def key(self, row: int) -> str:
        """Under which the cache keeps what was computed from a photo."""
        number = self.index[row]
        return cache_key(int(self.keys[number]), self.shapes[number].tolist())

    def one(self, row: int) -> Array:
        return self.read(int(self.index[row]))

    def mask(self, row: int) -> Mask | None:
        return self.read_mask(int(self.index[row]))

    def frame(self, row: int) -> Frame:
        """Where the picture lies in the photo as it was read."""
        return self._frame(int(self.index[row]))

    def _frame(self, number: int) -> Frame:
        return self.read_frame(number) if self.read_frame else Frame.whole(self.size(number))

    def size(self, number: int) -> tuple[int, int]:
        height, width, _ = self.shapes[number].tolist()
        return width, height

    def pictures(self) -> Array:
        if self.held is not None:
            return self.held.take(self.index).pictures()
        return np.stack([self.one(row) for row in range(len(self))])

    def each(self, work: Callable[[Array], Array], jobs: int, what: str) -> Iterator[Array]:
        """The work's result for each photo in turn."""
        height, width, _ = self.shapes[self.index[0]].tolist()
        step = min(_PIXELS_A_TASK // (height * width), 4)

        def batch(part: slice) -> list[Array]:
            return [work(self.one(row)) for row in range(part.start, part.stop)]

        with Progress(what, len(self), "photo") as progress:
            for results in ordered_map(batch, slices(len(self), step), jobs):
                yield from progress.over(results)

    def load(self, jobs: int, budget: Budget) -> Rows:
        """All pixels in one array, for steps that work on its columns."""
        if self.held is not None:
            return self.held.take(self.index)
        require_room(len(self), self.one(0), budget)
        return stacked(self.each(lambda picture: picture, jobs, "Preparing"), len(self))

    def changed(
        self,
        read: Callable[[int], Array],
        frame_of: Callable[[int], Frame],
        keys: Array,
        sizes: Sequence[tuple[int, int]],
        change_mask: Callable[[Frame, Mask], Mask] = mask_in,
    ) -> "Photos":
        """The same photos after a step, which gives each a frame in its present picture."""

        def read_mask(number: int) -> Mask | None:
            mask = self.read_mask(number)
            return None if mask is None else change_mask(frame_of(number), mask)

        def read_frame(number: int) -> Frame:
            return self._frame(number).then(frame_of(number))

        shapes = self.shapes.copy()
        shapes[self.index, :2] = np.reshape(sizes, (-1, 2))[:, ::-1]
        return Photos(self.index, read, read_mask, shapes, keys, read_frame=read_frame)

    def keys_after(self, identity: object) -> Array:
        """For the pictures that a step with this identity makes."""
        return self.keys ^ np.uint64(int(fingerprint(identity)[:16], 16))

    def with_mirrors(self, flips: Sequence[str]) -> "Photos":
        """The photos, and then a set of them for each way of combining the flips."""
        if not flips:
            return self
        steps = [(1, -1) if flip in flips else (1,) for flip in ("vertical", "horizontal")]
        sets = [self, *(self._mirrored(*each) for each in list(product(*steps))[1:])]
        count = len(self)
        return Photos(
            np.arange(len(sets) * count),
            lambda number: sets[number // count].one(number % count),
            lambda number: sets[number // count].mask(number % count),
            np.tile(self.shapes[self.index], (len(sets), 1)),
            np.concatenate([each.digests for each in sets]),
        )

    def _mirrored(self, down: int, across: int) -> "Photos":
        def read(number: int) -> Array:
            return np.ascontiguousarray(self.read(number)[::down, ::across])

        def frame_of(number: int) -> Frame:
            middle = np.divide(self.size(number), 2)
            return Frame(
                shift(*middle) @ scaling(across, down) @ shift(*-middle), self.size(number)
            )

        return self.changed(read, frame_of, self.keys_after(("mirror", down, across)), self.sizes)

    @property
    def usual_size(self) -> tuple[int, int]:
        """The size of most photos; without one, that of the photo of the median shape."""
        size, count = Counter(self.sizes).most_common(1)[0]
        by_shape = sorted(self.sizes, key=lambda size: (size[0] / size[1], size))
        return size if 2 * count > len(self) else by_shape[len(self) // 2]

    def overview(self) -> "Photos":
        """Small pictures of one size, for what looks at each photo as a whole."""
        size = size_with_area(*self.usual_size, _OVERVIEW_AREA)
        if set(self.sizes) == {size}:
            return self
        small = replace(self, read=self.read_reduced or (lambda n: reduced(self.read(n))))
        shapes = self.shapes.copy()
        shapes[:, :2] = size[::-1]
        return Photos(
            self.index, lambda n: at_size(small.read(n), size), lambda _: None, shapes, self.keys
        )


def require_room(count: int, like: Array, budget: Budget) -> None:
    budget.require(
        count * like.nbytes,
        f"Holding {count:,} photos of {like.shape[1]}×{like.shape[0]}",
        "Set a smaller data.size, or raise resources.memory.",
    )

"""What the steps that run a pretrained network share."""

from pathlib import Path
from typing import Self

from qcsvm.features.backbones.files import DEFAULT_NETWORK, NoNetworkError, locate
from qcsvm.features.base import NoFeaturesError, Step

WITHOUT_NETWORK = (
    "The pixel and `patches` pipelines need no network. They learn from good and defective photos "
    "together, and judge a photo as a whole, so they can miss small defects."
)


class PretrainedStep(Step):
    model: str = DEFAULT_NETWORK
    """A name on Hugging Face, or a folder with config.json and model.safetensors."""

    def located(self, folder: Path) -> Self:
        path = folder / self.model
        return self.model_copy(update={"model": str(path.absolute())}) if path.is_dir() else self

    def files(self) -> tuple[Path, str | None]:
        """The network's folder, and its revision if it came from Hugging Face."""
        try:
            return locate(self.model)
        except NoNetworkError as error:
            raise NoFeaturesError(f"{error}\n{WITHOUT_NETWORK}") from error

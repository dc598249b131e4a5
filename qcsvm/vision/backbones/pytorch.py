"""Running any image network that the `transformers` library knows, on PyTorch."""

import inspect
from pathlib import Path

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.errors import QcsvmError, import_extra, listed
from qcsvm.vision.backbones.backbone import FeatureMaps, spaced_layers
from qcsvm.vision.backbones.files import Colour, how_to_mend

# Most convolutional networks have this stride, in pixels. It is assumed where none is stated.
_USUAL_STRIDE = 32
# No hidden state depends on these, and many published files lack them.
_UNUSED_WEIGHTS = ("pooler.", "mask_token", "num_batches_tracked")


class PyTorchBackbone:
    """A pretrained network other than DINOv2, which PyTorch runs from the network's own files."""

    def __init__(self, folder: Path, mean: Colour, deviation: Colour, count: int) -> None:
        """Load the network in `folder`, to read up to `count` evenly spaced layers of it."""
        self._mean, self._deviation, self._count = mean, deviation, count
        self._torch = torch = import_extra("torch", "embedding")
        transformers = import_extra("transformers", "embedding")
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            model, loading = transformers.AutoModel.from_pretrained(
                folder,
                trust_remote_code=False,
                use_safetensors=True,
                local_files_only=True,
                dtype=torch.float32,
                output_loading_info=True,
            )
        except Exception as error:
            raise QcsvmError(
                f"The backbone in {folder} cannot be loaded: {error}\n{how_to_mend(folder)}"
            ) from error
        missing = [
            key for key in loading["missing_keys"] if not any(x in key for x in _UNUSED_WEIGHTS)
        ]
        if missing:
            raise QcsvmError(
                f"The backbone in {folder} lacks the weights {listed(sorted(missing), 3)}, which "
                f"would be left random. {how_to_mend(folder)}"
            )
        if model.main_input_name != "pixel_values":
            raise QcsvmError(f"The backbone in {folder} is not a network for images.")
        self._model = model.eval().to("cuda" if torch.cuda.is_available() else "cpu")
        patch = getattr(model.config, "patch_size", None)
        self.stride = patch if isinstance(patch, int) else _USUAL_STRIDE

    def feature_maps(self, picture: Array) -> FeatureMaps:
        torch, model = self._torch, self._model
        # Photos run side by side instead, so that the sums do not depend on the number of cores.
        torch.set_num_threads(1)
        takes = inspect.signature(model.forward).parameters
        options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in takes else {}
        registers = getattr(model.config, "num_register_tokens", 0)
        levels = (picture / 255 - self._mean) / self._deviation
        planes = np.ascontiguousarray(np.moveaxis(levels, 2, 0)[None], np.float32)
        classes, patches = [], []
        with torch.inference_mode():
            batch = torch.from_numpy(planes).to(model.device)
            states = model(batch, output_hidden_states=True, **options).hidden_states
            for layer in spaced_layers(len(states) - 1, self._count):
                is_map = states[layer].ndim == 4
                rows = states[layer][0].flatten(1).T if is_map else states[layer][0]
                rows = torch.nn.functional.layer_norm(rows, rows.shape[1:]).cpu().numpy()
                classes.append(rows[0, :0] if is_map else rows[0])
                patches.append(rows if is_map else rows[1 + registers :])
        return FeatureMaps(tuple(classes), tuple(patches))

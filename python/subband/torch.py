"""PyTorch datasets of patches, and their loader. `import subband` does not import this module."""

from ._torch.batch import PatchBatch
from ._torch.loader import Loader
from ._torch.patches import PatchDataset
from ._torch.volumes import VolumeDataset

__all__ = ["Loader", "PatchBatch", "PatchDataset", "VolumeDataset"]

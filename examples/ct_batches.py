"""Lists the series of a DICOM export, and loads random 3-D patches of its CT volumes in Hounsfield units."""

import argparse

from torch.utils.data import RandomSampler

import subband
from subband.torch import Loader, VolumeDataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", help="a directory tree, a DICOMDIR or a zip file")
    parser.add_argument("--size", type=int, nargs=3, default=[96, 96, 64], metavar=("WIDTH", "HEIGHT", "DEPTH"))
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--batches", type=int, default=10)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    volumes = []
    for found in subband.find_series(arguments.export):
        print(found.modality, repr(found.description), found.shape, found.error or "")
        is_ct_volume = found.modality == "CT" and not found.error and found.channels == 1
        if is_ct_volume and all(
            size <= extent for size, extent in zip(arguments.size, found.shape[::-1], strict=False)
        ):
            volumes.append(found)
    if not volumes:
        parser.error(f"the export has no CT volume of at least {arguments.size} voxels")

    # With a stride of 1, every position is a patch, so sampling yields random crops.
    patches = VolumeDataset(volumes, size=arguments.size, stride=1, rescale=True)
    sampler = RandomSampler(patches, replacement=True, num_samples=arguments.batches * arguments.batch_size)
    for batch in Loader(patches, arguments.batch_size, sampler=sampler, device=arguments.device):
        print(tuple(batch.images.shape), f"mean {batch.images.mean():.0f} HU")


if __name__ == "__main__":
    main()

"""Makes a package that is not installed visible to zarr and numcodecs: write_entry_points.py DIRECTORY

The entry points of pyproject.toml are found whenever DIRECTORY is on PYTHONPATH.
"""

import sys
import tomllib
from pathlib import Path


def write_entry_points(directory: Path) -> None:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    metadata_directory = directory / "subband-0.dist-info"
    metadata_directory.mkdir(parents=True, exist_ok=True)
    (metadata_directory / "METADATA").write_text("Name: subband\nVersion: 0\n")
    with open(metadata_directory / "entry_points.txt", "w") as file:
        for group, points in project["entry-points"].items():
            print(f"[{group}]", *(f"{name} = {target}" for name, target in points.items()), sep="\n", file=file)


if __name__ == "__main__":
    write_entry_points(Path(sys.argv[1]))

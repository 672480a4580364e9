"""Adds the licenses of the bundled libraries to each repaired wheel: bundle_licenses.py WHEEL..."""

import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from auditwheel.wheeltools import InWheel

STATICALLY_LINKED_PACKAGES = ["libcli11-dev", "libhwy-dev", "libtiff-dev", "nlohmann-json3-dev"]


def find_debian_package(library: Path) -> str:
    """Returns the Debian package that provides `library`, to whose name auditwheel has added a hash."""
    name = re.sub(r"-[0-9a-f]{8}(?=\.so)", "", library.name)
    return subprocess.check_output(["dpkg-query", "--search", f"*/{name}"], text=True).split(":")[0]


def add_licenses(wheel: Path) -> None:
    with InWheel(wheel, wheel) as root:
        directory = next(root.glob("*.dist-info")) / "licenses/bundled"
        directory.mkdir()
        for package in STATICALLY_LINKED_PACKAGES + [
            find_debian_package(library) for library in root.glob("subband.libs/*")
        ]:
            text = Path("/usr/share/doc", package, "copyright").read_text()
            (directory / f"{package}.txt").write_text(text)
            # Debian's copyright files refer to the full license texts. The GPL applies only to build scripts and
            # packaging.
            for name in re.findall(r"/usr/share/common-licenses/(Apache-2\.0|BSD|CC0-1\.0)", text):
                shutil.copy(Path("/usr/share/common-licenses", name), directory / f"{name}.txt")
        for package in ["nanobind", "nvidia-cuda-runtime"]:
            license = next(file for file in metadata.files(package) or [] if "licenses" in file.parts)
            (directory / f"{package}.txt").write_text(license.read_text())
        # nanobind vendors robin-map, whose license appears only at the top of its headers.
        header = metadata.distribution("nanobind").locate_file("nanobind/ext/robin_map/include/tsl/robin_map.h")
        (directory / "robin-map.txt").write_text(header.read_text().partition("*/")[0] + "*/\n")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        add_licenses(Path(argument).resolve())

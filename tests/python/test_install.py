"""Tests of the installed C and C++ package as external programs use it. It is installed from the build of --command."""

import ctypes
import importlib.util
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import imagecodecs
import numpy as np
import pytest

from jpegs import decode_with_pillow, encode_jpeg
from samples import SRGB, encode_classic, make_image, make_jp2

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/cpp.md").read_text()
SCENE, PHOTO = make_image(300, 400), encode_jpeg(make_image(96, 128))


def extract_samples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def run_command(*arguments, cwd=None, status=0, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    process = subprocess.run(list(map(str, arguments)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert process.returncode == status, process.stdout + process.stderr
    return process.stdout + process.stderr


@pytest.fixture(scope="module")
def prefix(cli_path, tmp_path_factory):
    build = Path(cli_path).parents[1]
    if not (build / "cmake_install.cmake").exists():
        pytest.skip("the CLI is not in a build directory")
    directory = tmp_path_factory.mktemp("package")
    run_command("cmake", "--install", build, "--prefix", directory / "first")
    return (directory / "first").rename(directory / "moved")


@pytest.fixture(scope="module")
def library(prefix):
    return next(prefix.rglob("libsubband.so"))


@pytest.fixture(scope="module")
def dlpack_headers():
    """The directory of the upstream DLPack header, which Apache TVM ships."""
    return Path(importlib.util.find_spec("tvm_ffi").origin).parent / "include"


@pytest.fixture
def run_shell(library, tmp_path):
    """Returns a function that runs a script in a directory of images, with pkg-config and loader paths set."""
    (tmp_path / "scene.jp2").write_bytes(make_jp2(SCENE, SRGB))
    (tmp_path / "photo.jpg").write_bytes(PHOTO)
    paths = {"PKG_CONFIG_PATH": library.parent / "pkgconfig", "LD_LIBRARY_PATH": library.parent}
    return lambda script, status=0: run_command("sh", "-ec", script, cwd=tmp_path, status=status, **paths)


def check_preview(run_shell, tmp_path, program, is_static=False):
    assert ("libsubband" not in run_command("readelf", "--dynamic", tmp_path / program)) == is_static
    run_shell(f"rm -f small.jph; ./{program} scene.jp2 small.jph")
    run_shell("opj_decompress -r 1 -i scene.jp2 -o small.png")
    expected = imagecodecs.imread(tmp_path / "small.png")
    assert np.array_equal(imagecodecs.jpeg2k_decode((tmp_path / "small.jph").read_bytes()), expected)
    assert "absent.jp2" in run_shell(f"./{program} absent.jp2 other.jph", status=1)


def check_means(run_shell, program):
    lines = [line.split() for line in run_shell(f"./{program} scene.jp2 photo.jpg").splitlines()]
    assert [line[0] for line in lines] == ["scene.jp2", "photo.jpg"]
    expected = [SCENE.mean((0, 1)), decode_with_pillow(PHOTO).mean((0, 1))]
    assert np.allclose(np.array([line[1:] for line in lines], float), expected, atol=0.001)


def test_examples_build_with_find_package(prefix, run_shell, tmp_path):
    run_command("cmake", "-GNinja", "-S", ROOT / "examples", "-B", tmp_path / "built", f"-DCMAKE_PREFIX_PATH={prefix}")
    run_command("cmake", "--build", tmp_path / "built")
    check_preview(run_shell, tmp_path, "built/preview")
    check_means(run_shell, "built/means")


def test_examples_build_with_pkg_config(run_shell, tmp_path):
    for name in ["preview.c", "means.cpp"]:
        shutil.copy(ROOT / "examples" / name, tmp_path)
    run_shell(*extract_samples("sh"))
    check_preview(run_shell, tmp_path, "preview")
    check_preview(run_shell, tmp_path, "static_preview", is_static=True)
    check_means(run_shell, "means")


def write_cmake_project(directory, languages, *lines):
    text = ["cmake_minimum_required(VERSION 3.25)", f"project(user LANGUAGES {languages})", *lines]
    (directory / "CMakeLists.txt").write_text("\n".join(text))


def test_c_only_project_links_shared_and_static_library(prefix, run_shell, tmp_path):
    programs = [f"add_executable({name} {ROOT}/examples/preview.c)" for name in ["app", "static_app"]]
    write_cmake_project(tmp_path, "C", *programs, extract_samples("cmake")[0])
    run_shell(f"cmake -GNinja -B built -DCMAKE_PREFIX_PATH={prefix} && cmake --build built")
    check_preview(run_shell, tmp_path, "built/app")
    check_preview(run_shell, tmp_path, "built/static_app", is_static=True)


def test_add_subdirectory_does_not_change_parent_settings(tmp_path):
    programs = [f"add_executable({name} {name}.cpp)" for name in ["before", "app"]]
    write_cmake_project(tmp_path, "CXX", *programs, extract_samples("cmake")[1], "add_executable(after after.cpp)")
    for name in ["before", "app", "after"]:
        (tmp_path / f"{name}.cpp").touch()
    built = tmp_path / "built"
    run_command(
        "cmake", "-GNinja", "-B", built, f"-DSUBBAND_SOURCE={ROOT}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", cwd=tmp_path
    )
    commands = {
        Path(entry["file"]): entry["command"] for entry in json.loads((built / "compile_commands.json").read_text())
    }
    flags = {
        name: commands[tmp_path / f"{name}.cpp"].partition(" -o ")[0].split()[1:] for name in ["before", "app", "after"]
    }
    assert flags["before"] == flags["after"] == []
    # CMake adds the flag only for a compiler whose default is older than the C++20 that the public headers need.
    default_standard = int(re.search(r"__cplusplus (\d+)L", run_command("c++", "-dM", "-E", "-xc++", os.devnull))[1])
    assert flags["app"] == [f"-I{ROOT}/include", *(["-std=gnu++20"] if default_standard < 202002 else [])]
    assert not any(path.is_relative_to(ROOT / "cli") for path in commands)
    cache = (built / "CMakeCache.txt").read_text()
    assert "CMAKE_BUILD_TYPE:STRING=\n" in cache
    assert not re.search(r"^(BUILD_SHARED_LIBS|BUILD_TESTING|HWY_ENABLE|CMAKE_CUDA_ARCHITECTURES.*real)", cache, re.M)
    run_command("cmake", "--install", built, "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()


def test_missing_dependency_error_shows_install_command(tmp_path):
    output = run_command(
        "cmake", ROOT, "-GNinja", "-DSUBBAND_CUDA=OFF", "-DCMAKE_DISABLE_FIND_PACKAGE_JPEG=ON", cwd=tmp_path, status=1
    )
    assert re.search(r"headers of libjpeg-turbo.*apt-get install g\+\+ .*libtiff-dev", output, re.DOTALL)


def make_program(language, ending=""):
    """Returns a program whose `main` consists of the page's samples in order."""
    lines = "".join(extract_samples(language)).splitlines(keepends=True)
    includes = [line for line in lines if line.startswith("#")]
    return "".join([*includes, "int main(void) {\n", *(line for line in lines if line not in includes), ending, "}\n"])


def test_cpp_samples_run(prefix, run_shell, tmp_path):
    ending = "return !(files.errors.empty() && file.data.size() > 100 && copies.reports.at(0).verified);"
    # Include every public header. None of them may include CUDA or Highway headers.
    headers = "".join(f"#include <{path.relative_to(prefix / 'include')}>\n" for path in prefix.rglob("*.h"))
    (tmp_path / "page.cpp").write_text(headers + make_program("cpp", ending))
    run_shell("c++ -std=c++20 -Wall -Werror -MD page.cpp -o page $(pkg-config --cflags --libs subband)")
    assert not re.search(r"/hwy/|/cuda\w*\.h", (tmp_path / "page.d").read_text())
    assert run_shell("./page") == "1 of 200 x 150\n1 of 128 x 96\n"


def test_c_samples_run(run_shell, tmp_path, dlpack_headers):
    (tmp_path / "page.c").write_text(make_program("c", 'fwrite(out.data, 4, 2 * 3 * 64 * 64, fopen("out", "w"));'))
    run_shell(f"cc -std=c99 -Wall -Werror -I{dlpack_headers} page.c -o page $(pkg-config --cflags --libs subband)")
    assert run_shell("./page") == "2 images\n"
    tiles = np.float32([SCENE[:64, :64], decode_with_pillow(PHOTO)[:64, 64:]]).transpose(0, 3, 1, 2)
    assert np.array_equal(np.fromfile(tmp_path / "out", "f4"), ((tiles - 127.5) / 127.5).ravel())


def test_c_header_is_strict_c99(run_shell):
    run_shell(
        "echo '#include <subband.h>' | cc -std=c99 -pedantic-errors -fsyntax-only $(pkg-config --cflags subband) -xc -"
    )


def test_exported_symbols_equal_public_api(prefix, library):
    text = "".join(path.read_text() for path in prefix.rglob("*.h"))
    classes = "|".join(re.findall(r"^(?:class|struct) (?:SUBBAND_API )?([A-Z]\w+)[^;\n]*\{", text, re.M))
    functions = "|".join(re.findall(r"^\w[^(\n]* (\w+)\(", text, re.M))
    member = rf"subband::(({classes})::(~?\w+|operator\W+?)|{functions})(\[abi:cxx11\])?\(|({functions})$"

    def list_symbols(path, *options, kinds):
        listing = run_command("nm", "--demangle", "--defined-only", *options, path)
        return set(re.findall(rf"^\w+ [{kinds}] ([^@\n]*)", listing, re.M))

    exported = list_symbols(library, "--dynamic", kinds="a-zB-Z")
    class_metadata = rf"(typeinfo|typeinfo name|vtable) for subband::({classes})$"
    assert not [name for name in exported if not re.match(f"{member}|{class_metadata}", name)]
    declared = {name for name in list_symbols(library.with_suffix(".a"), kinds="T") if re.match(member, name)}
    assert {"subband_decode", "subband::version()"} <= declared <= exported


DLPACK_PROGRAM = """
#include <dlpack/dlpack.h>
#include <stdlib.h>
#include <subband.h>

/* The result and the decoder are freed before the tensor is read. */
void* decode(const void* data, size_t length, int dtype, int layout, int versioned) {
  subband_decoder* decoder;
  subband_result* result;
  DLManagedTensorVersioned* new_form;
  DLManagedTensor* old_form;
  const subband_item item = {.size = sizeof item, .data = data, .length = length}, items[] = {item, item};
  const subband_decode_options options = {.size = sizeof options, .dtype = dtype, .layout = layout};
  if (subband_decoder_new(NULL, &decoder) || subband_decode(decoder, items, 2, &options, &result) ||
      subband_result_dlpack(result, 1, &new_form) || subband_result_dlpack_unversioned(result, 1, &old_form))
    return NULL;
  subband_result_free(result);
  subband_decoder_free(decoder);
  const DLTensor* tensor = versioned ? &new_form->dl_tensor : &old_form->dl_tensor;
  if (new_form->version.major != DLPACK_MAJOR_VERSION || new_form->flags || tensor->device.device_type != kDLCPU ||
      (tensor->dtype.code == kDLBfloat) != (dtype == SUBBAND_BFLOAT16))
    return NULL;
  if (dtype == SUBBAND_BFLOAT16) ((DLTensor*)tensor)->dtype.code = kDLUInt; /* NumPy has no bfloat16. */
  if (versioned) old_form->deleter(old_form); else new_form->deleter(new_form);
  return versioned ? (void*)new_form : (void*)old_form;
}
"""


def test_numpy_imports_dlpack_tensors(run_shell, library, tmp_path, dlpack_headers):
    (tmp_path / "share.c").write_text(DLPACK_PROGRAM)
    flags = f"-I{dlpack_headers} -Wl,-rpath,{library.parent} $(pkg-config --cflags --libs subband)"
    run_shell(f"cc -shared -fPIC share.c -o share.so {flags}")
    decode = ctypes.CDLL(tmp_path / "share.so").decode
    decode.restype = ctypes.c_void_p
    capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", ctypes.pythonapi))

    def decode_through_dlpack(image, dtype=0, layout=0, versioned=True):
        file = encode_classic(image)
        address = decode(file, ctypes.c_size_t(len(file)), dtype, layout, versioned)
        assert address
        shared = capsule(address, b"dltensor_versioned" if versioned else b"dltensor", None)
        methods = {"__dlpack__": lambda self, **options: shared, "__dlpack_device__": lambda self: (1, 0)}
        return np.from_dlpack(type("Producer", (), methods)())

    for stored in ["u1", "u2", "i2"]:
        image = make_image(dtype=stored)
        for versioned in [True, False]:
            np.testing.assert_array_equal(
                decode_through_dlpack(image, versioned=versioned), [image, image], strict=True
            )
    image = make_image()
    planar = np.stack([image.transpose(2, 0, 1)] * 2)
    bfloat16 = (planar.astype("f4").view("u4") >> 16).astype("u2")
    for dtype, expected in {
        5: planar.astype("i4"),
        7: planar.astype("f2"),
        8: planar.astype("f4"),
        9: bfloat16,
    }.items():
        np.testing.assert_array_equal(decode_through_dlpack(image, dtype, layout=2), expected, strict=True)

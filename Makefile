# A thin front for CMake's presets. Each target first installs what it lacks.

PRESET ?= release
BUILD := build/$(PRESET)
PYTHON := build/venv/bin/python
BUILD_TARGETS := cmake --build --preset $(PRESET) --target
# The everyday preset compiles for one kind of GPU: this machine's, if it has one.
GPU := $(if $(filter release,$(PRESET)),$(shell nvidia-smi -L >/dev/null 2>&1 && echo -DCMAKE_CUDA_ARCHITECTURES=native))
CONFIGURE := cmake --preset $(PRESET) --log-level=WARNING -Wno-unused-cli $(GPU)
PREFIX ?= /usr/local
# The wheel for Python 3.12 serves all later versions. An older python3 needs one of its own.
WHEEL_PYTHON ?= python3 $(PYTHON)
PYTEST := $(PYTHON) -m pytest -q --numprocesses=auto --maxprocesses=8 --dist=loadfile
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell nproc)
# Clang uses the libstdc++ of the default compiler, which need not be the system's.
export GCC_INSTALL_DIR := $(dir $(shell c++ -print-libgcc-file-name))
# The sanitizer build omits kernels that this machine cannot run, since they take minutes to compile.
export HOST_SIMD_FLAGS := $(shell grep -qsw avx512bw /proc/cpuinfo || echo -DSUBBAND_WITHOUT_AVX512)

.PHONY: all install demo test clang arm64 macos sanitize race fuzz lint bench wheel clean
.NOTPARALLEL:

all:
	tools/setup
	$(CONFIGURE)
	$(BUILD_TARGETS) subband_cli subband_openjpeg subband_shared

install: all
	cmake --install $(BUILD) --prefix "$(PREFIX)"
	$(if $(DESTDIR),,[ ! -w /etc/ld.so.cache ] || /sbin/ldconfig)

demo:
	tools/setup demo
	$(CONFIGURE)
	$(BUILD_TARGETS) subband_python
	PYTHONPATH=$(BUILD)/python $(PYTHON) examples/demo.py

test:
	tools/setup test
	$(CONFIGURE)
	$(BUILD_TARGETS) all
	ctest --preset $(PRESET)
	PYTHONPATH=$(BUILD)/python $(PYTEST) --command=$(BUILD)/bin/subband
	PYTHONPATH=$(BUILD)/python/cuda_emulator $(PYTEST) --command=$(BUILD)/bin/subband-cuda-emulator --cuda-emulator -m cuda
	PYTHONPATH=$(BUILD)/python $(PYTEST) --command=$(BUILD)/bin/subband-posix -m "not cuda and not linux" \
	  tests/python/test_cli_files.py tests/python/test_durability.py

clang arm64:
	tools/setup test $@
	$(CONFIGURE)
	$(BUILD_TARGETS) subband_python
	cmake --preset $@ --log-level=WARNING
	cmake --build build/$@ --target subband_cli kernels_test
	ctest --test-dir build/$@ --output-on-failure --no-tests=error --parallel -R '^kernels_test\.'
	PYTHONPATH=$(BUILD)/python $(PYTHON) -m pytest -q tests/python/test_portable.py $(if $(FILES),--files="$(FILES)") \
	  --command=build/$@/bin/subband$(if $(filter arm64,$@),-emulated)

macos:
	tools/setup macos
	cmake --workflow macos

sanitize race:
	tools/setup test
	cmake --workflow $@

fuzz: SECONDS = 1200
fuzz: TARGETS = parse decode_j2k decode_jxr decode_jpeg decode_raw encode scan_dicom openjpeg
fuzz:
	tools/setup test clang
	cmake --preset fuzz --log-level=WARNING
	cmake --build build/fuzz --target subband-fuzz subband-replay
	fuzz/run build/fuzz $(SECONDS) $(TARGETS)

lint:
	tools/setup lint
	cmake --preset lint --log-level=WARNING
	tools/lint build/lint

bench:
	tools/setup bench
	$(CONFIGURE) -DSUBBAND_NVJPEG2000="$$(echo "$$PWD"/build/venv/lib/python*/site-packages/nvidia/nvjpeg2k)" \
	  -DSUBBAND_NVIDIA_LIBRARIES="$$(echo "$$PWD"/build/venv/lib/python*/site-packages/nvidia/cu13)"
	$(BUILD_TARGETS) subband-bench subband_cli subband_shared subband_python
	$(if $(PICTURES),,PYTHONPATH=$(BUILD)/python $(PYTHON) bench/sample_images.py build/sample_images)
	bench/run $(BUILD) $(or $(PICTURES),build/sample_images) $(ARGS)

wheel:
	tools/setup wheel
	rm -rf build/wheel
	for python in $(WHEEL_PYTHON); do \
	  $(PYTHON) -m pip --python "$$(command -v $$python)" wheel --no-deps --wheel-dir build/wheel/raw \
	    -C build-dir=build/wheel -C cmake.define.SUBBAND_WITHOUT_JBIG=ON . || exit; \
	done
	PATH="$$PWD/build/venv/bin:$$PATH" auditwheel repair --wheel-dir build/wheel/repaired build/wheel/raw/*.whl
	$(PYTHON) tools/bundle_licenses.py build/wheel/repaired/*.whl
	mkdir -p dist && mv build/wheel/repaired/*.whl dist/

clean:
	rm -rf build dist

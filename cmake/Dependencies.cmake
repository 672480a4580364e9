# Each dependency is the installed package if there is one, and otherwise a pinned release.
include(FetchContent)

# subband_depend(NAME OWNER/REPOSITORY TAG SHA256 [find_package arguments...])
macro(subband_depend name repository tag sha256)
  FetchContent_Declare(${name}
    URL https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz
    URL_HASH SHA256=${sha256}
    SYSTEM
    FIND_PACKAGE_ARGS ${ARGN})
  FetchContent_MakeAvailable(${name})
endmacro()

# The settings below are for fetched projects: static, and nothing but the library.
set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
set(CMAKE_POLICY_DEFAULT_CMP0126 NEW)
set(BUILD_SHARED_LIBS OFF)
set(BUILD_TESTING OFF)

find_package(Threads REQUIRED)
# libjpeg-turbo, which cannot be built as part of another project.
find_package(JPEG)
subband_require(JPEG_FOUND "the headers of libjpeg-turbo")
find_package(PkgConfig)
subband_require(PKG_CONFIG_FOUND pkg-config)
pkg_check_modules(lcms2 IMPORTED_TARGET lcms2)
subband_require(lcms2_FOUND "the headers of lcms2")

# All that cannot be fetched comes first, so that nothing is downloaded in vain.
if(SUBBAND_BUILD_COMMAND OR SUBBAND_BUILD_BENCH)
  find_package(PNG)
  subband_require(PNG_FOUND "the headers of libpng")
  find_package(TIFF 4.5)
  subband_require(TIFF_FOUND "the headers of libtiff 4.5 or later")
endif()

if(SUBBAND_BUILD_COMMAND OR SUBBAND_BUILD_PYTHON)
  find_package(EXPAT)
  subband_require(EXPAT_FOUND "the headers of Expat")
endif()

if(SUBBAND_BUILD_PYTHON)
  find_package(Python 3.10 COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS ${SKBUILD_SABI_COMPONENT})
  subband_require(Python_FOUND "the headers of Python 3.10 or later")
  find_package(nanobind 3 CONFIG REQUIRED HINTS ${Python_SITELIB})
endif()

set(HWY_ENABLE_CONTRIB OFF)
set(HWY_ENABLE_EXAMPLES OFF)
set(HWY_ENABLE_INSTALL OFF)
set(HWY_ENABLE_TESTS OFF)
subband_depend(hwy google/highway 1.4.0 e72241ac9524bb653ae52ced768b508045d4438726a303f10181a38f764a453c 1.0.3)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()

if(SUBBAND_BUILD_COMMAND OR SUBBAND_BUILD_BENCH OR SUBBAND_BUILD_PYTHON)
  subband_depend(CLI11 CLIUtils/CLI11 v2.7.2 46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da 2.1)
endif()
if(SUBBAND_BUILD_COMMAND OR SUBBAND_BUILD_BENCH)
  subband_depend(nlohmann_json nlohmann/json v3.12.0
    4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187 3.10)
endif()

if(SUBBAND_BUILD_TESTS)
  set(INSTALL_GTEST OFF)
  subband_depend(GTest google/googletest v1.18.0 6e3191c1455468b3fc35a417fb565c1c5071aee1b7e7f85e30cf48a98d37d8b5)
  find_package(rapidcheck CONFIG REQUIRED)
  find_package(Boost CONFIG REQUIRED COMPONENTS context)
endif()

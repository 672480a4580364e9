# Enables C++ and, if there is a usable nvcc, CUDA.
include(CheckLanguage)

# Says all that a build needs at once, so that nobody installs it one failure at a time.
function(subband_require found what)
  if(NOT ${found})
    # So that the next attempt looks again.
    unset(${found} CACHE)
    file(STRINGS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/packages.txt packages)
    message(FATAL_ERROR "subband needs ${what}. On Debian or Ubuntu, this installs all that it needs:\n"
      "  sudo apt-get update && sudo apt-get install ${packages}")
  endif()
endfunction()

check_language(CXX)
subband_require(CMAKE_CXX_COMPILER "a C++23 compiler")
enable_language(CXX)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  message(FATAL_ERROR "subband needs GCC 16, or at least 13, but ${CMAKE_CXX_COMPILER} is GCC "
    "${CMAKE_CXX_COMPILER_VERSION}. Set CXX to a newer compiler, and configure in an empty build directory.")
endif()

set(has_nvcc OFF)
if(NOT DEFINED SUBBAND_CUDA)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE banner)
    if(banner MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_GREATER_EQUAL 12.8)
      set(has_nvcc ON)
    else()
      message(WARNING "Leaving out the CUDA backend: ${CMAKE_CUDA_COMPILER} is older than CUDA 12.8")
    endif()
  else()
    find_program(nvcc_path nvcc NO_CACHE)
    if(nvcc_path)
      message(WARNING "Leaving out the CUDA backend: ${nvcc_path} cannot compile a test program. If it rejects the "
        "default compiler (CUDA 13.0 supports GCC up to 15), set CUDAHOSTCXX to an older g++.")
    endif()
  endif()
endif()
option(SUBBAND_CUDA "Compile the CUDA backend" ${has_nvcc})

if(SUBBAND_CUDA)
  set(architectures 75-real 80-real 89-real 90 100-real 120-real)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    if(PROJECT_IS_TOP_LEVEL)
      set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "GPUs to compile for")
    else()
      # The cache's CMAKE_CUDA_ARCHITECTURES is the parent's, and is about to get nvcc's default.
      set(SUBBAND_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "GPUs to compile subband for")
    endif()
  endif()
  enable_language(CUDA)
  if(SUBBAND_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES ${SUBBAND_CUDA_ARCHITECTURES})
  endif()
  find_package(CUDAToolkit 12.8 REQUIRED)
  # nvcc's host compiler may be an older GCC, whose libstdc++ must not shadow that of the C++ compiler.
  list(FILTER CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES EXCLUDE REGEX /gcc/)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_STANDARD_REQUIRED ON)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
endif()

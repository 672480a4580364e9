# These prefixes apply only to this directory, so that the product does not link the other libraries in them.
set(SUBBAND_PEERS "${PROJECT_SOURCE_DIR}/build/peers" CACHE PATH "A prefix with OpenJPH 0.31 or later, OpenJPEG and libjpeg-turbo 3")
set(SUBBAND_NVJPEG2000 "" CACHE PATH "A prefix with nvJPEG2000, such as nvidia/nvjpeg2k in its wheel")
set(SUBBAND_NVIDIA_LIBRARIES "" CACHE PATH "A prefix with nvJPEG and cuBLAS, such as nvidia/cu13 in their wheels")

find_path(OPENJPH_HEADERS ojph_codestream.h HINTS ${SUBBAND_PEERS}/include PATH_SUFFIXES openjph)
find_path(OPENJPEG_HEADERS openjpeg.h HINTS ${SUBBAND_PEERS}/include PATH_SUFFIXES openjpeg-2.5)
find_library(OPENJPH_LIBRARY libopenjph.so HINTS ${SUBBAND_PEERS}/lib)
find_library(OPENJPEG_LIBRARY openjp2 HINTS ${SUBBAND_PEERS}/lib)
find_file(TURBOJPEG_HEADER turbojpeg.h HINTS ${SUBBAND_PEERS}/include)
find_library(TURBOJPEG_LIBRARY libturbojpeg.so.0 HINTS ${SUBBAND_PEERS}/lib)
if(NOT (OPENJPH_HEADERS AND OPENJPEG_HEADERS AND OPENJPH_LIBRARY AND OPENJPEG_LIBRARY AND TURBOJPEG_HEADER
    AND TURBOJPEG_LIBRARY))
  message(STATUS "Leaving out subband-bench: OpenJPH, OpenJPEG and libjpeg-turbo are not all in SUBBAND_PEERS")
  return()
endif()

add_executable(subband-bench EXCLUDE_FROM_ALL
  catalog.cpp cpu_benchmarks.cpp encode_benchmarks.cpp gpu_benchmarks.cpp interleave.cpp main.cpp measure.cpp openjpeg.cpp openjph.cpp images.cpp
  reference.cpp report.cpp routing_benchmarks.cpp benchmarks.cpp workloads.cpp libjpeg.cpp transcode_benchmarks.cpp)
target_include_directories(subband-bench PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_include_directories(subband-bench SYSTEM PRIVATE ${OPENJPH_HEADERS} ${OPENJPEG_HEADERS})
target_link_libraries(subband-bench PRIVATE
  subband::subband CLI11::CLI11 hwy::hwy PNG::PNG Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(interleave.cpp PROPERTIES COMPILE_OPTIONS -fno-tree-vectorize)
set_target_properties(subband-bench PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

# Links a copy, so that the prefix's own libpng and libstdc++ do not hide the system's, and the build can be moved.
function(link_baseline library)
  file(COPY ${library} DESTINATION ${PROJECT_BINARY_DIR}/lib FOLLOW_SYMLINK_CHAIN)
  cmake_path(GET library FILENAME name)
  target_link_libraries(subband-bench PRIVATE ${PROJECT_BINARY_DIR}/lib/${name})
endfunction()

link_baseline(${OPENJPH_LIBRARY})
link_baseline(${OPENJPEG_LIBRARY})
link_baseline(${TURBOJPEG_LIBRARY})
# A copy, for the same reason.
file(COPY ${TURBOJPEG_HEADER} DESTINATION ${CMAKE_CURRENT_BINARY_DIR}/include)
target_include_directories(subband-bench SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/include)

find_path(JXRLIB_HEADERS JXRGlue.h PATH_SUFFIXES jxrlib)
find_library(JXRGLUE_LIBRARY jxrglue)
find_library(JXRLIB_LIBRARY jpegxr)
if(JXRLIB_HEADERS AND JXRGLUE_LIBRARY AND JXRLIB_LIBRARY)
  target_sources(subband-bench PRIVATE jxrlib.cpp)
  target_compile_definitions(subband-bench PRIVATE SUBBAND_BENCH_JXRLIB)
  set_source_files_properties(jxrlib.cpp PROPERTIES COMPILE_DEFINITIONS "__ANSI__;DISABLE_PERF_MEASUREMENT")
  target_include_directories(subband-bench SYSTEM PRIVATE ${JXRLIB_HEADERS})
  target_link_libraries(subband-bench PRIVATE ${JXRGLUE_LIBRARY} ${JXRLIB_LIBRARY})
endif()

if(SUBBAND_CUDA)
  target_compile_definitions(subband-bench PRIVATE SUBBAND_BENCH_CUDA)
  target_link_libraries(subband-bench PRIVATE CUDA::cudart_static)

  find_path(NVJPEG2000_HEADERS nvjpeg2k.h HINTS ${SUBBAND_NVJPEG2000}/include)
  find_library(NVJPEG2000_LIBRARY NAMES nvjpeg2k libnvjpeg2k.so.0 HINTS ${SUBBAND_NVJPEG2000}/lib)
  if(NVJPEG2000_HEADERS AND NVJPEG2000_LIBRARY)
    target_sources(subband-bench PRIVATE nvjpeg2000.cpp nvjpeg2000_encoder.cpp)
    target_compile_definitions(subband-bench PRIVATE SUBBAND_BENCH_NVJPEG2000)
    target_include_directories(subband-bench SYSTEM PRIVATE ${NVJPEG2000_HEADERS})
    link_baseline(${NVJPEG2000_LIBRARY})
  endif()

  set(nvidia_prefixes ${SUBBAND_NVIDIA_LIBRARIES} ${CUDAToolkit_LIBRARY_ROOT})
  find_path(NVJPEG_HEADERS nvjpeg.h HINTS ${nvidia_prefixes} PATH_SUFFIXES include)
  find_library(NVJPEG_LIBRARY NAMES libnvjpeg.so.13 nvjpeg HINTS ${nvidia_prefixes} PATH_SUFFIXES lib lib64)
  if(NVJPEG_HEADERS AND NVJPEG_LIBRARY)
    target_sources(subband-bench PRIVATE nvjpeg_baseline.cpp)
    target_compile_definitions(subband-bench PRIVATE SUBBAND_BENCH_NVJPEG)
    set_source_files_properties(nvjpeg_baseline.cpp PROPERTIES COMPILE_OPTIONS "-idirafter;${NVJPEG_HEADERS}")
    link_baseline(${NVJPEG_LIBRARY})
  endif()

  find_path(CUBLAS_HEADERS cublas_v2.h HINTS ${nvidia_prefixes} PATH_SUFFIXES include)
  find_library(CUBLAS_LIBRARY NAMES libcublas.so.13 cublas HINTS ${nvidia_prefixes} PATH_SUFFIXES lib lib64)
  if(CUBLAS_HEADERS AND CUBLAS_LIBRARY)
    target_sources(subband-bench PRIVATE matrix_load.cpp)
    target_compile_definitions(subband-bench PRIVATE SUBBAND_BENCH_CUBLAS)
    set_source_files_properties(matrix_load.cpp PROPERTIES COMPILE_OPTIONS "-idirafter;${CUBLAS_HEADERS}")
    target_link_libraries(subband-bench PRIVATE ${CUBLAS_LIBRARY})
  endif()
endif()

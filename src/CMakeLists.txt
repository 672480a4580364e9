# The options of all library sources. Contracted multiply-adds would make the SIMD targets and CUDA disagree.
add_library(subband_internal INTERFACE)
target_include_directories(subband_internal INTERFACE ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(subband_internal INTERFACE hwy::hwy)
target_compile_options(subband_internal INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off> $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>)

# The objects that the library shares with the one that tests build against the CUDA emulator.
add_library(subband_host OBJECT)
target_link_libraries(subband_host PRIVATE subband_internal JPEG::JPEG PkgConfig::lcms2)

# subband_add_sources([HOST files...] [DISPATCH files...] [CUDA files...])
# HOST files are compiled once. CUDA files, which are kernels and host code that includes CUDA headers, are compiled
# only with CUDA or its emulator. DISPATCH files are always compiled, and call CUDA files under SUBBAND_WITH_CUDA.
function(subband_add_sources)
  cmake_parse_arguments(PARSE_ARGV 0 sources "" "" "HOST;DISPATCH;CUDA")
  target_sources(subband_host PRIVATE ${sources_HOST})
  foreach(kind DISPATCH CUDA)
    list(TRANSFORM sources_${kind} PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
    set_property(GLOBAL APPEND PROPERTY SUBBAND_${kind}_SOURCES ${sources_${kind}})
  endforeach()
endfunction()

# subband_add_cpu_kernels(files... [OPTIONS flags...]) adds files that Highway compiles once for each SIMD target.
# Highway 1.0.3 would let the auto-vectorizer use instructions that it does not detect.
function(subband_add_cpu_kernels)
  cmake_parse_arguments(PARSE_ARGV 0 kernels "" "" OPTIONS)
  target_sources(subband_host PRIVATE ${kernels_UNPARSED_ARGUMENTS})
  set_source_files_properties(${kernels_UNPARSED_ARGUMENTS} TARGET_DIRECTORY subband_host PROPERTIES
    SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS "${SUBBAND_KERNEL_FLAGS};-fno-tree-vectorize;${kernels_OPTIONS}")
endfunction()

set(simd_options -fno-strict-aliasing)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(write_prefetch_options -mprfchw)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # Otherwise GCC rebuilds each vector constant from a scalar register inside the loops.
    list(APPEND simd_options -mtune-ctrl=^inter_unit_moves_to_vec)
    # The decoders' loops use every vector register. Duplicating their blocks adds spills, and scheduling before
    # register allocation hides latency. On Zen 3 with GCC 16, these flags make the decoders up to 15% faster.
    set(register_pressure_options -fno-thread-jumps -fno-tree-ch -fschedule-insns -fsched-pressure)
  endif()
endif()

subband_add_sources(
  HOST
    api/decoder.cpp api/encoder.cpp api/image_file.cpp api/names.cpp api/system.cpp api/tiled_image.cpp
    base/arena.cpp base/async_task_queue.cpp base/host_pool.cpp base/input.cpp base/pipeline.cpp base/slide_files.cpp
    base/text.cpp base/thread_pool.cpp
    base/blocking_loop.cpp base/file_reader.cpp base/header_cache.cpp base/merged_reads.cpp base/prefetcher.cpp
    c/conversions.cpp c/dlpack.cpp c/subband.cpp
    core/probed_source.cpp core/request.cpp core/strips.cpp
    encoder/codestream_plan.cpp encoder/encode_batch.cpp encoder/encode_item.cpp encoder/encode_pictures.cpp
    encoder/input_upload.cpp encoder/input_validation.cpp encoder/output_assembly.cpp encoder/rate_control.cpp
    encoder/sample_range.cpp encoder/strip_encoder.cpp encoder/tile_stream_encoder.cpp
    pixels/blit.cpp pixels/box_filter.cpp pixels/channel_conversion.cpp pixels/load.cpp pixels/store.cpp
    runtime/backend_selection.cpp runtime/batch_decode.cpp runtime/context.cpp runtime/device_decode.cpp
    runtime/errors.cpp runtime/execute_tasks.cpp runtime/result_memory.cpp
    tiled/compositor.cpp tiled/container_color.cpp tiled/level_geometry.cpp tiled/open_tile_map.cpp
    tiled/patch_plan.cpp tiled/patch_writer.cpp tiled/tile_cache.cpp tiled/tile_index.cpp tiled/tile_planner.cpp
    tiled/tile_batcher.cpp tiled/tile_request.cpp tiled/tile_sources.cpp tiled/tile_streams.cpp
  DISPATCH base/trace.cpp core/codec.cpp pixels/blit_driver.cpp
  CUDA
    core/host_decode.cpp pixels/blit.cu pixels/store.cu
    device/cuda/device.cpp device/cuda/memory.cpp device/cuda/payload.cpp device/cuda/runtime.cpp
    device/cuda/sub_batch.cpp)
subband_add_cpu_kernels(pixels/load_cpu.cpp simd/non_temporal_copy_cpu.cpp OPTIONS ${simd_options})
subband_add_cpu_kernels(pixels/store_cpu.cpp OPTIONS ${simd_options} ${write_prefetch_options})
subband_add_sources(
  HOST pixels/resample_filter.cpp pixels/srgb_table.cpp pixels/value_map.cpp runtime/processing.cpp runtime/result_format.cpp
  DISPATCH pixels/process_driver.cpp
  CUDA pixels/process.cu)
subband_add_cpu_kernels(pixels/process_cpu.cpp OPTIONS ${simd_options})
set_source_files_properties(api/system.cpp PROPERTIES COMPILE_DEFINITIONS SUBBAND_VERSION="${PROJECT_VERSION}")
if(LINUX AND NOT SUBBAND_POSIX)
  subband_add_sources(HOST base/platform/linux.cpp)
else()
  subband_add_sources(HOST base/platform/posix.cpp)
endif()
add_subdirectory(bands)
add_subdirectory(codecs)
add_subdirectory(dicom)
add_subdirectory(transcode)

function(subband_library name)
  get_property(dispatch_sources GLOBAL PROPERTY SUBBAND_DISPATCH_SOURCES)
  add_library(${name} STATIC $<TARGET_OBJECTS:subband_host> ${dispatch_sources} ${ARGN})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_compile_features(${name} INTERFACE cxx_std_20)
  target_link_libraries(${name} PRIVATE "$<BUILD_INTERFACE:subband_internal;JPEG::JPEG;PkgConfig::lcms2;Threads::Threads>")
endfunction()

if(SUBBAND_CUDA)
  get_property(cuda_sources GLOBAL PROPERTY SUBBAND_CUDA_SOURCES)
  subband_library(subband ${cuda_sources})
  # Each kernel file has its own launch constants, under the same names.
  list(FILTER cuda_sources INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${cuda_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_compile_definitions(subband PRIVATE SUBBAND_WITH_CUDA SUBBAND_WITH_NVTX)
  target_link_libraries(subband PRIVATE $<BUILD_INTERFACE:CUDA::cudart_static;CUDA::nvtx3>)
else()
  subband_library(subband device/cuda/absent.cpp)
endif()
add_library(subband::subband ALIAS subband)

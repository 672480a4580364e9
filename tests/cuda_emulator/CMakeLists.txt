# The library with its CUDA backend compiled as C++, against the emulator of the runtime in this directory.
get_property(kernel_sources GLOBAL PROPERTY SUBBAND_CUDA_SOURCES)
list(FILTER kernel_sources INCLUDE REGEX "\\.cu$")
get_property(host_sources GLOBAL PROPERTY SUBBAND_CUDA_SOURCES)
list(REMOVE_ITEM host_sources ${kernel_sources})

# C++20, as nvcc compiles them.
add_library(emulated_kernels OBJECT ${kernel_sources})
set_target_properties(emulated_kernels PROPERTIES CXX_STANDARD 20)
set_source_files_properties(${kernel_sources} PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "${SUBBAND_KERNEL_FLAGS};-fno-strict-aliasing;-fwrapv")
target_include_directories(emulated_kernels BEFORE PRIVATE include)
target_link_libraries(emulated_kernels PRIVATE subband_internal)

subband_library(subband_cuda_emulator $<TARGET_OBJECTS:emulated_kernels> ${host_sources}
  devices.cpp runtime.cpp streams.cpp threads.cpp)
target_include_directories(subband_cuda_emulator BEFORE PRIVATE include)
target_compile_definitions(subband_cuda_emulator PRIVATE SUBBAND_WITH_CUDA)
target_link_libraries(subband_cuda_emulator PRIVATE Boost::context)
# Without instrumentation of the fiber switches, ThreadSanitizer correctly treats a kernel's fibers as one thread.
# Unoptimized and instrumented, the switches would also take half of the emulator's time.
set_source_files_properties(threads.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS "-O3;-fno-sanitize=all")

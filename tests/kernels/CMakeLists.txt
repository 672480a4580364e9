# The same tests run on the emulator and, where there is one, on the GPU.
add_library(kernel_tests OBJECT
  block_timing_test.cpp classic_encode_test.cpp classic_test.cpp ht_encode_test.cpp invariants_test.cpp jpeg_test.cpp
  jxr_test.cpp kernels_test.cpp process_test.cpp random_plan.cpp transforms_test.cpp variants.cpp)
target_include_directories(kernel_tests PRIVATE ..)
target_link_libraries(kernel_tests PUBLIC subband_internal GTest::gtest_main JPEG::JPEG PkgConfig::lcms2)

foreach(library subband subband_cuda_emulator)
  string(REPLACE subband kernels_test name ${library})
  add_executable(${name} coded_blocks.cpp)
  target_include_directories(${name} PRIVATE ..)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/..)
  target_link_libraries(${name} PRIVATE kernel_tests ${library})
  subband_register_tests(${name})
endforeach()

# coded_blocks.cpp launches kernels directly.
target_compile_definitions(kernels_test_cuda_emulator PRIVATE SUBBAND_TEST_CUDA)
target_include_directories(kernels_test_cuda_emulator BEFORE PRIVATE ../cuda_emulator/include)
if(SUBBAND_CUDA)
  target_compile_definitions(kernels_test PRIVATE SUBBAND_TEST_CUDA)
  target_link_libraries(kernels_test PRIVATE CUDA::cudart_static)
endif()

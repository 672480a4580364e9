add_compile_options(-Wno-missing-field-initializers)

add_library(calls OBJECT calls.cpp)
target_include_directories(calls PRIVATE ..)
target_link_libraries(calls PUBLIC subband_internal GTest::gtest JPEG::JPEG PkgConfig::lcms2)

# The shim runs before a sanitizer is initialized, so it must inline what it uses of the standard library.
# The Python tests load the module from the CLI's directory.
add_library(shim_objects OBJECT shim.cpp)
target_compile_options(shim_objects PRIVATE -O1 -fno-sanitize=all -fno-builtin)
add_library(fault_shim MODULE $<TARGET_OBJECTS:shim_objects>)
set_target_properties(fault_shim PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

subband_test(fault_injection_test.cpp subband_cuda_emulator)
target_link_libraries(fault_injection_test PRIVATE calls shim_objects)
target_include_directories(fault_injection_test PRIVATE ..)
subband_test(threads_test.cpp subband_cuda_emulator)
target_link_libraries(threads_test PRIVATE calls)
# Every kind of call once more, with each CUDA operation run as early as possible.
add_test(NAME threads_test.eager_streams COMMAND threads_test --gtest_filter=*SharedAndPrivateObjectsReturnCorrectResults/cuda)
set_tests_properties(threads_test.eager_streams PROPERTIES
  ENVIRONMENT SUBBAND_CUDA_EMULATOR_EAGER=1 PASS_REGULAR_EXPRESSION "PASSED  \\] 1 test")

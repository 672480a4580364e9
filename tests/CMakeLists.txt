include(GoogleTest)

# The targets that the sanitizer build runs.
add_custom_target(emulator_tests)

# Each GoogleTest case is a test of its own, so that CTest runs them in parallel and lists those that are skipped.
function(subband_register_tests target)
  gtest_discover_tests(${target} TEST_PREFIX ${target}. DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    PROPERTIES ENVIRONMENT RC_PARAMS=seed=1)
  if(NOT target STREQUAL kernels_test)
    add_dependencies(emulator_tests ${target})
  endif()
endfunction()

# subband_test(FILE [LIBRARY]) makes one GoogleTest program of FILE, linked to LIBRARY: subband unless given, or
# subband_cuda_emulator for a test that runs the CUDA backend. Tests see the library's private headers.
function(subband_test file)
  cmake_path(GET file STEM name)
  set(library subband)
  if(ARGC GREATER 1)
    set(library ${ARGV1})
  endif()
  add_executable(${name} ${file})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_options(${name} PRIVATE -ffp-contract=off)
  target_link_libraries(${name} PRIVATE ${library} hwy::hwy GTest::gtest_main rapidcheck_gtest)
  subband_register_tests(${name})
endfunction()

add_subdirectory(cuda_emulator)
add_subdirectory(parser)
add_subdirectory(kernels)
subband_test(api/routing_test.cpp)
subband_test(api/tiled_image_test.cpp)
subband_test(api/c_test.cpp subband_cuda_emulator)
subband_test(api/encoder_test.cpp subband_cuda_emulator)
subband_test(api/payload_test.cpp subband_cuda_emulator)
subband_test(api/device_test.cpp subband_cuda_emulator)
target_link_libraries(device_test PRIVATE stream_writer)
add_subdirectory(fault_injection)
foreach(name codec_test synchronization_test)
  subband_test(api/${name}.cpp subband_cuda_emulator)
  target_link_libraries(${name} PRIVATE calls)
  target_compile_options(${name} PRIVATE -Wno-missing-field-initializers)
  target_include_directories(${name} PRIVATE cuda_emulator/include)
endforeach()
target_include_directories(payload_test PRIVATE cuda_emulator/include)

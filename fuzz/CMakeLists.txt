add_library(fuzz_inputs STATIC inputs.cpp call_result.cpp)
target_include_directories(fuzz_inputs PUBLIC ../tests)
target_link_libraries(fuzz_inputs PUBLIC subband_internal PRIVATE stream_writer)

add_library(fuzz_targets STATIC dicom_target.cpp raw_target.cpp targets.cpp)
target_include_directories(fuzz_targets PRIVATE ../cli ../tests/cuda_emulator/include)
target_link_libraries(fuzz_targets PUBLIC fuzz_inputs plan_rules subband_geo subband_readers subband_cuda_emulator
  PRIVATE JPEG::JPEG)
if(TARGET subband_openjpeg_objects)
  target_sources(fuzz_targets PRIVATE openjpeg_target.cpp)
  target_compile_definitions(fuzz_targets PRIVATE SUBBAND_WITH_OPENJPEG)
  target_link_libraries(fuzz_targets PRIVATE subband_openjpeg_objects)
endif()
add_executable(subband-replay replay.cpp)
target_link_libraries(subband-replay PRIVATE fuzz_targets)

add_library(fuzz_mutate OBJECT mutate.cpp)
target_link_libraries(fuzz_mutate PUBLIC fuzz_inputs)
add_executable(subband-mutate)
target_link_libraries(subband-mutate PRIVATE fuzz_mutate subband)
add_executable(subband-mutate-cuda-emulator)
target_link_libraries(subband-mutate-cuda-emulator PRIVATE fuzz_mutate subband_cuda_emulator)

add_test(NAME fuzz_replay COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${PROJECT_BINARY_DIR})
# The longest test starts first.
set_tests_properties(fuzz_replay PROPERTIES COST 1000)
add_dependencies(emulator_tests subband-replay subband-mutate-cuda-emulator)

# Any build compiles this, so that it is linted.
add_library(fuzz_entry OBJECT libfuzzer.cpp)
target_link_libraries(fuzz_entry PUBLIC fuzz_targets)
if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  add_executable(subband-fuzz)
  target_link_libraries(subband-fuzz PRIVATE fuzz_entry -fsanitize=fuzzer)
  # Tracing comparisons helps the fuzzer through parsers, and only slows down other code.
  target_compile_options(fuzz_inputs PRIVATE -fno-sanitize-coverage=trace-cmp)
  target_compile_options(fuzz_targets PRIVATE -fno-sanitize-coverage=trace-cmp)
  file(GLOB_RECURSE kernels ../src/*_cpu.cpp ../src/*.cu ../src/device/cuda/*.cpp ../src/codecs/j2k/cuda/*.cpp
    ../src/codecs/*/cuda_driver.cpp ../tests/cuda_emulator/*.cpp)
  set_property(SOURCE ${kernels} TARGET_DIRECTORY subband_host subband_cuda_emulator
    APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize-coverage=trace-cmp)
endif()

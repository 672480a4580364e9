# Two precompiled headers, each shared by many targets. A unity build leaves most targets with one translation unit, so
# a header for each target would cost more than it saves.

# Precompiles HEADERS with OPTIONS and the usage requirements of LIBRARIES, and adds all three to those of TARGETS that
# exist: GCC requires the same code generation options and macros where it writes and where it reads the header.
function(subband_share_precompiled_header name)
  cmake_parse_arguments(PARSE_ARGV 1 shared "" "" "HEADERS;OPTIONS;LIBRARIES;TARGETS")
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  add_library(${name} OBJECT ${PROJECT_BINARY_DIR}/${name}.cpp)
  target_precompile_headers(${name} PRIVATE cmake/precompiled.h ${shared_HEADERS})
  foreach(target IN LISTS name shared_TARGETS)
    if(NOT TARGET ${target})
      continue()
    endif()
    get_target_property(aliased_target ${target} ALIASED_TARGET)
    if(aliased_target)
      continue()
    endif()
    target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-fPIC;-ffp-contract=off;${shared_OPTIONS}>")
    target_link_libraries(${target} PRIVATE ${shared_LIBRARIES})
    if(NOT target STREQUAL name)
      target_precompile_headers(${target} REUSE_FROM ${name})
    endif()
  endforeach()
endfunction()

subband_share_precompiled_header(library_headers
  TARGETS subband subband_host subband_cpu subband_cuda_emulator subband_cli_core subband_cli_objects subband_readers
    subband_binding subband_geo subband_openjpeg_objects fuzz_inputs fuzz_mutate fuzz_targets subband-replay)

get_target_property(test_programs emulator_tests MANUALLY_ADDED_DEPENDENCIES)
list(FILTER test_programs INCLUDE REGEX _test)
subband_share_precompiled_header(test_headers
  HEADERS <gtest/gtest.h> <random> <thread>
  OPTIONS $<$<CONFIG:Release>:-O1>
  LIBRARIES GTest::gtest
  TARGETS ${test_programs} kernels_test raw_test calls kernel_tests plan_rules stream_writer)

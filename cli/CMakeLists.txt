add_subdirectory(../src/geo geo)

# The command-line parser and `subband transcode`. The Python extension links them too, to convert containers.
add_library(subband_cli_core OBJECT
  command_line.cpp
  commit_queue.cpp
  console.cpp
  containers.cpp
  conversion_pipeline.cpp
  inputs.cpp
  interrupts.cpp
  jobs.cpp
  omitted_files.cpp
  option_values.cpp
  transcode.cpp
  transcode_summary.cpp
  truncation.cpp
  ../src/base/file_checks.cpp
  ../src/base/output_file.cpp
  ../src/base/permissions.cpp)
target_include_directories(subband_cli_core PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(subband_cli_core PRIVATE CLI11::CLI11 PUBLIC Threads::Threads)
if(NOT SUBBAND_BUILD_COMMAND)
  return()
endif()

# The fuzzer links these too.
add_library(subband_readers OBJECT
  input_metadata.cpp
  png_metadata.cpp
  read_npy.cpp
  read_png.cpp
  read_pnm.cpp
  read_tiff.cpp
  readers.cpp
  tiff_metadata.cpp)
target_include_directories(subband_readers PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(subband_readers PUBLIC PNG::PNG TIFF::TIFF)

# Compiled once, and linked to the library and to its emulator.
add_library(subband_cli_objects OBJECT
  container_reader.cpp
  decode.cpp
  decode_containers.cpp
  decode_output.cpp
  encode.cpp
  info.cpp
  main.cpp
  no_calibration.cpp
  png_compressor.cpp
  python_launcher.cpp
  python_process.cpp
  srgb.cpp
  write_png.cpp
  write_raw.cpp
  write_tiff.cpp
  writers.cpp)
target_include_directories(subband_cli_objects PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(subband_cli_objects PUBLIC
  subband_cli_core subband_geo nlohmann_json::nlohmann_json PkgConfig::lcms2 PNG::PNG TIFF::TIFF Threads::Threads)
target_sources(subband_cli_objects INTERFACE
  $<TARGET_OBJECTS:subband_cli_core> $<TARGET_OBJECTS:subband_geo> $<TARGET_OBJECTS:subband_readers>)

add_executable(subband_cli)
set_target_properties(subband_cli PROPERTIES OUTPUT_NAME subband)
target_link_libraries(subband_cli PRIVATE subband_cli_objects subband::subband)
if(SUBBAND_WITHOUT_JBIG)
  pkg_check_modules(tiff REQUIRED libtiff-4)
  list(REMOVE_ITEM tiff_STATIC_LIBRARIES jbig tiff)
  target_sources(subband_cli PRIVATE no_jbig.cpp)
  # --as-needed drops the shared libtiff, which follows on the link line.
  target_link_options(subband_cli PRIVATE LINKER:--as-needed)
  target_link_libraries(subband_cli PRIVATE :libtiff.a ${tiff_STATIC_LIBRARIES})
endif()
if(SKBUILD)
  install(TARGETS subband_cli DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
  # A wheel builds only the targets that pyproject.toml lists.
  if(TARGET subband_openjpeg)
    add_dependencies(subband_cli subband_openjpeg)
  endif()
elseif(SUBBAND_INSTALL)
  install(TARGETS subband_cli)
endif()

if(TARGET subband_cuda_emulator)
  add_executable(subband-cuda-emulator)
  target_link_libraries(subband-cuda-emulator PRIVATE subband_cli_objects subband_cuda_emulator)
endif()

# For the tests of output files on the POSIX platform layer, whose definitions precede those in the library.
if(SUBBAND_BUILD_TESTS AND LINUX)
  add_executable(subband-posix ../src/base/platform/posix.cpp)
  target_include_directories(subband-posix PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(subband-posix PRIVATE subband_cli_objects subband::subband)
  target_link_options(subband-posix PRIVATE LINKER:--allow-multiple-definition)
endif()

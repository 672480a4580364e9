# Compiled once, and linked to the library and to its emulator.
add_library(subband_binding OBJECT binding/dicom.cpp binding/embedded_stream.cpp binding/encoder.cpp binding/files.cpp
  binding/frames.cpp binding/probe.cpp binding/python_reader.cpp
  binding/image_file.cpp binding/module.cpp binding/options.cpp binding/processing.cpp binding/results.cpp binding/sources.cpp
  binding/tile_map.cpp binding/transcode_command.cpp binding/scenes.cpp)
target_include_directories(subband_binding PRIVATE
  ${PROJECT_SOURCE_DIR}/cli ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(subband_binding SYSTEM PRIVATE ${NB_DIR}/include ${Python_INCLUDE_DIRS})
target_compile_definitions(subband_binding PRIVATE $<TARGET_PROPERTY:subband_python,COMPILE_DEFINITIONS>)

# Adding, moving or deleting a module reruns CMake, which deletes the stale copies below.
file(GLOB_RECURSE package_modules RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS subband/*.py)

# Builds a package that can be imported with OUTPUT_DIRECTORY on PYTHONPATH.
function(subband_add_python_package target library output_directory)
  nanobind_add_module(${target} STABLE_ABI NB_SUPPRESS_WARNINGS NOSTRIP $<TARGET_OBJECTS:subband_binding>)
  target_link_libraries(${target} PRIVATE subband_cli_core subband_geo ${library})
  if(NOT APPLE)
    target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  endif()
  set_target_properties(${target} PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${output_directory}/subband)
  file(GLOB_RECURSE stale_modules RELATIVE ${output_directory} ${output_directory}/subband/*.py)
  list(REMOVE_ITEM stale_modules ${package_modules})
  foreach(module IN LISTS stale_modules)
    file(REMOVE ${output_directory}/${module})
  endforeach()
  add_custom_target(${target}_files
    COMMAND ${CMAKE_COMMAND} -E copy_directory_if_different
      ${CMAKE_CURRENT_SOURCE_DIR}/subband ${output_directory}/subband
    COMMENT "Copying the Python files"
    VERBATIM)
  add_dependencies(${target} ${target}_files)
endfunction()

subband_add_python_package(subband_python subband::subband ${CMAKE_CURRENT_BINARY_DIR})
if(SKBUILD)
  install(TARGETS subband_python DESTINATION subband COMPONENT python)
endif()

if(TARGET subband_cuda_emulator)
  subband_add_python_package(subband_python_cuda_emulator subband_cuda_emulator
    ${CMAKE_CURRENT_BINARY_DIR}/cuda_emulator)
endif()

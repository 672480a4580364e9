# The drop-in libopenjp2.so.7. It uses OpenJPEG's header, but not its library.
find_path(OPENJPEG_INCLUDE_DIRECTORY openjpeg.h PATH_SUFFIXES openjpeg-2.5)
subband_require(OPENJPEG_INCLUDE_DIRECTORY "the headers of OpenJPEG 2.5")

# The tests and the fuzzer link these too.
add_library(subband_openjpeg_objects OBJECT
  api.cpp codestream_info.cpp decoder.cpp encode_parameters.cpp encoder.cpp image.cpp jp2_color.cpp stream.cpp)
target_include_directories(subband_openjpeg_objects SYSTEM PUBLIC ${OPENJPEG_INCLUDE_DIRECTORY})
target_link_libraries(subband_openjpeg_objects PRIVATE subband_internal)

# The CUDA runtime is left out, because it would be loaded into every client.
if(SUBBAND_CUDA)
  subband_library(subband_cpu ../src/device/cuda/absent.cpp)
else()
  add_library(subband_cpu ALIAS subband)
endif()

# The file has the name of its SONAME, since a wheel cannot contain symbolic links. `subband --openjpeg-library-dir`
# finds it relative to the executable.
set(library_directory ../lib/subband/openjpeg)
add_library(subband_openjpeg SHARED)
target_link_libraries(subband_openjpeg PRIVATE subband_openjpeg_objects subband_cpu)
set_target_properties(subband_openjpeg PROPERTIES
  OUTPUT_NAME openjp2 SUFFIX .so.7 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${library_directory}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# A client may have loaded an older libstdc++. The thread pool's code must stay loaded after dlclose.
target_link_options(subband_openjpeg PRIVATE
  -static-libstdc++ LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,-z,nodelete,--gc-sections)

if(SKBUILD)
  install(TARGETS subband_openjpeg DESTINATION ${SKBUILD_DATA_DIR}/lib/subband/openjpeg COMPONENT python)
elseif(SUBBAND_INSTALL)
  cmake_path(SET destination NORMALIZE ${CMAKE_INSTALL_BINDIR}/${library_directory})
  install(TARGETS subband_openjpeg DESTINATION ${destination})
endif()

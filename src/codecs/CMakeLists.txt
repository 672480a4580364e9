# Each subdirectory is a codec, which lists its own sources.
file(GLOB codec_lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(codec_list IN LISTS codec_lists)
  cmake_path(GET codec_list PARENT_PATH codec_directory)
  add_subdirectory(${codec_directory})
endforeach()
subband_add_sources(HOST registry.cpp)

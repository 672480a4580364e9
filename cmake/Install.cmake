# The shared library, and the package that `cmake --install` writes. The package may be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The static library gives it the CUDA backend.
add_library(subband_shared SHARED $<TARGET_OBJECTS:subband_host>)
target_link_libraries(subband_shared PRIVATE subband)
target_compile_features(subband_shared INTERFACE cxx_std_20)
set_target_properties(subband_shared PROPERTIES
  OUTPUT_NAME subband EXPORT_NAME subband VERSION ${PROJECT_VERSION} SOVERSION 0 LINKER_LANGUAGE CXX
  LINK_DEPENDS ${PROJECT_BINARY_DIR}/exports.map)
configure_file(cmake/exports.map.in exports.map)
# The thread pool lives as long as the process, so a plug-in that is unloaded must leave the code behind.
# Apple's linker has neither option, and its loader never unloads a library with thread-local variables.
if(NOT APPLE)
  target_link_options(subband_shared PRIVATE LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map,-z,nodelete)
endif()

# What a program that links statically needs too. One in C does not get the C++ runtime by itself.
set(runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER runtime INCLUDE REGEX "c\\+\\+|^m$")
set(private_packages JPEG Threads)
set(private_targets JPEG::JPEG ${lcms2_LINK_LIBRARIES} Threads::Threads)
set(private_flags -L$<TARGET_FILE_DIR:JPEG::JPEG> -ljpeg ${lcms2_LDFLAGS})
if(TARGET hwy)
  # A fetched Highway is not installed.
  target_sources(subband PRIVATE $<TARGET_OBJECTS:hwy>)
else()
  list(APPEND private_packages hwy)
  list(APPEND private_targets hwy::hwy)
  list(APPEND private_flags -L$<TARGET_FILE_DIR:hwy::hwy> -lhwy)
endif()
if(SUBBAND_CUDA)
  list(APPEND private_packages CUDAToolkit)
  list(APPEND private_targets CUDA::cudart_static)
  list(APPEND private_flags -L$<TARGET_FILE_DIR:CUDA::cudart_static> -lcudart_static -ldl -lrt)
endif()
foreach(library IN LISTS private_targets runtime)
  target_link_libraries(subband INTERFACE $<INSTALL_INTERFACE:${library}>)
endforeach()
set_target_properties(subband PROPERTIES EXPORT_NAME static)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/subband)
install(TARGETS subband_shared EXPORT subband-shared INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS subband EXPORT subband-static INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT subband-shared NAMESPACE subband:: DESTINATION ${package_directory})
install(EXPORT subband-static NAMESPACE subband:: DESTINATION ${package_directory})
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

configure_file(cmake/subband-config.cmake.in package/subband-config.cmake @ONLY)
write_basic_package_version_file(package/subband-config-version.cmake COMPATIBILITY SameMajorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_directory})

list(TRANSFORM runtime PREPEND -l)
list(APPEND private_flags ${runtime} -pthread)
list(JOIN private_flags " " private_flags)
file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" prefix_from_pkgconfig ${prefix_from_pkgconfig})
file(RELATIVE_PATH libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/subband.pc.in subband.pc.in @ONLY)
file(GENERATE OUTPUT subband.pc INPUT ${PROJECT_BINARY_DIR}/subband.pc.in)
install(FILES ${PROJECT_BINARY_DIR}/subband.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

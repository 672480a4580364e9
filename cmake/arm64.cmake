# The cross compiler and Debian's Arm libraries, which `tools/setup arm64` installs under build/.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
cmake_path(SET CMAKE_CXX_COMPILER NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../build/arm64-gcc/bin/aarch64-conda-linux-gnu-g++)
cmake_path(SET CMAKE_SYSROOT NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../build/arm64-root)
# Leaves out notes on how GCC before 10 passed arguments.
add_compile_options(-Wno-psabi)
# The compiler does not know Debian's multiarch directories, and its libstdc++ is newer than the sysroot's.
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)
set(CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES ${CMAKE_SYSROOT}/usr/include/aarch64-linux-gnu)
set(library_directory ${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu)
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static-libstdc++ -B${library_directory} \
  -Wl,-rpath-link,${library_directory}:${CMAKE_SYSROOT}/lib/aarch64-linux-gnu")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${CMAKE_SYSROOT})
set(ENV{PKG_CONFIG_LIBDIR} ${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu/pkgconfig)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -cpu neoverse-n1 -L ${CMAKE_SYSROOT})

# The command under the emulator, for tests that take a path.
list(JOIN CMAKE_CROSSCOMPILING_EMULATOR "' '" emulator)
file(WRITE ${CMAKE_BINARY_DIR}/bin/subband-emulated "#!/bin/sh\nexec '${emulator}' \"\${0%-emulated}\" \"$@\"\n")
file(CHMOD ${CMAKE_BINARY_DIR}/bin/subband-emulated PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)

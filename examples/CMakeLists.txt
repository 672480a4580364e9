# A standalone project that uses an installed subband.
cmake_minimum_required(VERSION 4.4)
project(subband_examples LANGUAGES C CXX)

find_package(subband 0.3 REQUIRED)

add_executable(preview preview.c)
target_link_libraries(preview PRIVATE subband::subband)

add_executable(means means.cpp)
target_link_libraries(means PRIVATE subband::subband)

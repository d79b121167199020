# SPDX-License-Identifier: MIT
# A user's project, to be built outside the checkout against an installed library.
cmake_minimum_required(VERSION 3.18)
project(consumer C)

find_package(cumoor ${WANTED} REQUIRED)

add_executable(from-c round-trip.c)
target_link_libraries(from-c PRIVATE cumoor::cumoor)

if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  add_executable(from-cuda kernel.cu)
  target_link_libraries(from-cuda PRIVATE cumoor::cumoor)
endif()

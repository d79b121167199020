# SPDX-License-Identifier: MIT
# A user's project, to be built outside the checkout against an installed library.
cmake_minimum_required(VERSION 3.18)
project(consumer C CXX)
if(CMAKE_Fortran_COMPILER)
  enable_language(Fortran)
endif()

find_package(cumoor ${WANTED} REQUIRED)

add_executable(from-c round-trip.c)
target_link_libraries(from-c PRIVATE cumoor::cumoor)

# The target raises this to C++17.
set(CMAKE_CXX_STANDARD 11)
add_executable(from-cxx round-trip.cpp)
target_link_libraries(from-cxx PRIVATE cumoor::cxx)

if(CMAKE_Fortran_COMPILER)
  add_executable(from-fortran round-trip.f90)
  target_link_libraries(from-fortran PRIVATE cumoor::fortran)
endif()

if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  add_executable(from-cuda kernel.cu)
  target_link_libraries(from-cuda PRIVATE cumoor::cumoor)
endif()

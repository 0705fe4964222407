# cmake -S examples/c_export -B build/c_export && cmake --build build/c_export
# build/c_export/matmul_example
cmake_minimum_required(VERSION 3.18)
project(matmul_example C)

set(GPU sm_90 CACHE STRING "The target, or 'native' to tune on this machine's GPU")

# Python, with Tilewright installed, is needed to build the program and not to run it.
find_package(Python REQUIRED COMPONENTS Interpreter)
find_library(CUDA_DRIVER NAMES cuda libcuda.so.1 PATHS ENV LD_LIBRARY_PATH REQUIRED)

add_custom_command(
  OUTPUT matmul.c matmul.h
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/export_matmul.py . --target ${GPU}
  DEPENDS export_matmul.py
  VERBATIM)

add_executable(matmul_example main.c matmul.c)
target_compile_features(matmul_example PRIVATE c_std_11)
target_include_directories(matmul_example PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(matmul_example PRIVATE ${CUDA_DRIVER} m)

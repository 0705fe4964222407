cmake_minimum_required(VERSION 3.20...4.1)
project(tilewright LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# The one native file. It finds the CUDA driver at run time, so it needs no toolkit.
set(cuda ${PROJECT_SOURCE_DIR}/python/tilewright/backends/cuda)
Python_add_library(_launcher MODULE WITH_SOABI ${cuda}/launcher.cpp)
target_compile_features(_launcher PRIVATE cxx_std_17)
target_compile_options(_launcher PRIVATE -Wall)
set_target_properties(_launcher PROPERTIES CXX_VISIBILITY_PRESET hidden)
install(TARGETS _launcher LIBRARY DESTINATION tilewright/backends/cuda)

if(SKBUILD)
  return()
endif()

# Outside a wheel it goes beside its source, so that PYTHONPATH=python is a whole package.
set_target_properties(_launcher PROPERTIES LIBRARY_OUTPUT_DIRECTORY $<1:${cuda}>)

set(with_python ${CMAKE_COMMAND} -E env PYTHON=${Python_EXECUTABLE})

add_custom_target(dialects
  COMMAND ${with_python} tools/run python tools/generate_dialects.py
  COMMENT "Regenerating dialects/ from the Python declarations"
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  USES_TERMINAL VERBATIM)

add_custom_target(check-tile
  COMMAND ${with_python} tools/test
  COMMENT "Running the lit tests and the pytest suites"
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  USES_TERMINAL VERBATIM)

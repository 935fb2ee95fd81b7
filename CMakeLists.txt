cmake_minimum_required(VERSION 3.25)
project(rowmill VERSION 0.1.0 LANGUAGES CXX)

option(ROWMILL_TESTS "Build the tests and benchmarks" OFF)
option(ROWMILL_PYTHON "Build the Python extension" OFF)
set(ROWMILL_SANITIZER "" CACHE STRING "Value for -fsanitize=, such as thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

add_subdirectory(src/arrow_plugin)
add_subdirectory(src/faiss_plugin)
foreach(layer IN LISTS ROWMILL_LAYERS)
  add_subdirectory(src/${layer})
endforeach()

# A wheel has the extension alone.
if(NOT SKBUILD)
  add_subdirectory(bindings/cpp)
  include(cmake/Install.cmake)
endif()

if(ROWMILL_PYTHON)
  add_subdirectory(bindings/python)
endif()

if(ROWMILL_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()

cmake_minimum_required(VERSION 4.4)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "")
project(hwtrace VERSION 0.1.0 LANGUAGES C CXX ASM
        DESCRIPTION "Record every branch; get call traces, timelines, profiles and coverage")

option(HWTRACE_TESTS "Build the tests and the benchmarks" OFF)

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "hwtrace needs GCC 16, and ${CMAKE_CXX_COMPILER} is GCC "
                      "${CMAKE_CXX_COMPILER_VERSION}. Set CC and CXX, and remove ${PROJECT_BINARY_DIR}.")
endif()

set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>")

include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
include(cmake/Targets.cmake)

hwtrace_add_subdirectories(src)
foreach(companion IN ITEMS hwtrace-agent hwtrace-qemu)
  if(TARGET ${companion})
    add_dependencies(hwtrace ${companion})
  endif()
endforeach()
include(cmake/Package.cmake)

if(HWTRACE_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  include(GoogleTest)
  hwtrace_add_subdirectories(tests)
  hwtrace_add_subdirectories(bench)
endif()

# Adds each folder directly below `parent` that has a CMakeLists.txt.
function(hwtrace_add_subdirectories parent)
  file(GLOB lists CONFIGURE_DEPENDS ${parent}/*/CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()

# The static library hwtrace_NAME, from the sources in this folder. ARGN: what it links.
function(hwtrace_layer name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp CMakeLists.txt)
  add_library(hwtrace_${name} STATIC ${sources})
  set_target_properties(hwtrace_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(hwtrace_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src
                                                    ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(hwtrace_${name} PUBLIC ${ARGN})
endfunction()

# The GoogleTest program NAME_test, from the sources in this folder. ARGN: what it links.
# Suites whose name begins with "Full" run only under `./dev test --full`.
function(hwtrace_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE test_support GTest::gtest_main ${ARGN})
  # Test code is large and runs once: optimising it costs more time than it saves, and so does
  # reading GoogleTest's headers for each file.
  target_compile_options(${name}_test PRIVATE -O0)
  set_target_properties(${name}_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       TEST_PREFIX ${name}. PROPERTIES TIMEOUT 2400)
endfunction()

# For layers whose loops pass small structs on. Joined into vectors, their loads would have to wait
# for the narrower stores before them.
set(HWTRACE_HOT_OPTIONS -fno-tree-slp-vectorize)

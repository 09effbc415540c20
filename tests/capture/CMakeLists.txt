hwtrace_test(capture hwtrace_api ${CMAKE_DL_LIBS})

add_library(xen_stand_in MODULE xen_library/xen_library.cpp)
set_target_properties(xen_stand_in PROPERTIES CXX_EXTENSIONS ON CXX_VISIBILITY_PRESET default)
target_include_directories(xen_stand_in PRIVATE ${PROJECT_SOURCE_DIR}/tests)

add_executable(requests programs/requests.c)
target_compile_options(requests PRIVATE -g)
add_executable(replayer programs/replayer.c)
add_library(late MODULE programs/late.c)

# The qemu source looks for its plugin beside the program.
file(CREATE_LINK ${PROJECT_BINARY_DIR}/hwtrace-qemu.so ${CMAKE_CURRENT_BINARY_DIR}/hwtrace-qemu.so SYMBOLIC)

add_executable(region_example ${PROJECT_SOURCE_DIR}/examples/region.c)
target_link_libraries(region_example PRIVATE hwtrace_api)
target_compile_options(region_example PRIVATE -O0)
set_target_properties(region_example PROPERTIES LINKER_LANGUAGE CXX)

add_dependencies(capture_test hwtrace xen_stand_in requests replayer late region_example)

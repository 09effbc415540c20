file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(library_bench ${sources})
target_link_libraries(library_bench PRIVATE hwtrace_api ipt)

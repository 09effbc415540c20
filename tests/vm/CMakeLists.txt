hwtrace_test(vm hwtrace_api)
add_dependencies(vm_test hwtrace)

add_executable(exit_loop programs/exit_loop.cpp)
target_link_libraries(exit_loop PRIVATE hwtrace_capture)
add_dependencies(vm_test exit_loop)

# Both are linked at the same address.
foreach(name IN ITEMS alpha beta)
  add_executable(${name} programs/${name}.c)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${name} PRIVATE -O0)
  target_link_options(${name} PRIVATE -static)
  add_dependencies(vm_test ${name})
endforeach()

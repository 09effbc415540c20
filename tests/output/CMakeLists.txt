hwtrace_test(output hwtrace_api)
add_dependencies(output_test hwtrace)

hwtrace_test(analysis hwtrace_api)
add_dependencies(analysis_test hwtrace)

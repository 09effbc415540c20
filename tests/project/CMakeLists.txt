hwtrace_test(project)
add_dependencies(project_test hwtrace)

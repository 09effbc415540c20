hwtrace_test(package)
add_dependencies(package_test installable)

hwtrace_test(base)

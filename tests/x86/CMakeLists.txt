hwtrace_test(x86 hwtrace_x86)

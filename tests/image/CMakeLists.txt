hwtrace_test(image hwtrace_image)

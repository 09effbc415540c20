hwtrace_layer(image hwtrace_base)

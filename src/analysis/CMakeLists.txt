hwtrace_layer(analysis hwtrace_flow)

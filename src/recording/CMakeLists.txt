hwtrace_layer(recording hwtrace_pt)

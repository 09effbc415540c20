hwtrace_layer(analysis hwtrace_flow)
target_compile_options(hwtrace_analysis PRIVATE ${HWTRACE_HOT_OPTIONS})

hwtrace_layer(flow hwtrace_x86 hwtrace_image hwtrace_recording)
find_library(OPENCSD_LIBRARY opencsd_c_api REQUIRED)
target_link_libraries(hwtrace_flow PRIVATE ${OPENCSD_LIBRARY})
target_compile_options(hwtrace_flow PRIVATE ${HWTRACE_HOT_OPTIONS})

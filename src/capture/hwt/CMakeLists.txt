hwtrace_capture_source()

if(LINUX)
  hwtrace_capture_source()
endif()

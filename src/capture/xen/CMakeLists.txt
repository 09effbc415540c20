if(LINUX AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  hwtrace_capture_source()
endif()

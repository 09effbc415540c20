if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  hwtrace_test(soft hwtrace_api)
  add_dependencies(soft_test hwtrace)
endif()

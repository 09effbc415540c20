if(LINUX AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  hwtrace_capture_source()
  # Xen's headers need GNU extensions.
  set_source_files_properties(hypervisor.cpp TARGET_DIRECTORY hwtrace_capture
                              PROPERTIES COMPILE_OPTIONS -std=gnu++23)
endif()

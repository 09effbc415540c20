if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  hwtrace_capture_source()
  file(RELATIVE_PATH from_command ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/hwtrace)
  set_source_files_properties(command_line.cpp TARGET_DIRECTORY hwtrace_capture PROPERTIES
    COMPILE_DEFINITIONS "PLUGIN_FROM_COMMAND=\"${from_command}\"")
endif()

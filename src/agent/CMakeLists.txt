if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(hwtrace-agent ${sources})
target_include_directories(hwtrace-agent PRIVATE ${PROJECT_SOURCE_DIR}/src
                                                 ${PROJECT_SOURCE_DIR}/include)
if(CMAKE_CXX_FLAGS MATCHES -fsanitize)
  # A sanitizer's run-time library cannot be linked statically.
  target_link_libraries(hwtrace-agent PRIVATE hwtrace_capture)
else()
  # The bare archives: the layers' other libraries exist only as shared ones, and are not needed.
  foreach(layer IN ITEMS capture image base)
    target_link_libraries(hwtrace-agent PRIVATE $<TARGET_FILE:hwtrace_${layer}>)
    add_dependencies(hwtrace-agent hwtrace_${layer})
  endforeach()
  target_link_libraries(hwtrace-agent PRIVATE elf z)
  target_link_options(hwtrace-agent PRIVATE -static -Wl,--gc-sections)
endif()
set_target_properties(hwtrace-agent PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS hwtrace-agent)
install(FILES hwtrace-agent.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)

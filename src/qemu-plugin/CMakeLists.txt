if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(hwtrace-qemu MODULE ${sources} ../capture/qemu/channel.cpp)
target_link_libraries(hwtrace-qemu PRIVATE hwtrace_pt hwtrace_x86)
target_link_options(hwtrace-qemu PRIVATE -Wl,--exclude-libs,ALL,--as-needed,--gc-sections)
set_target_properties(hwtrace-qemu PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY
                                              ${PROJECT_BINARY_DIR})
install(TARGETS hwtrace-qemu DESTINATION ${CMAKE_INSTALL_LIBDIR}/hwtrace)

# libhwtrace.so, and what finds it. The command links the layers themselves, and starts faster so.
add_library(hwtrace_library SHARED)
add_library(hwtrace::hwtrace ALIAS hwtrace_library)
# These layers define public symbols. The others come from their archives, which export nothing.
foreach(layer IN ITEMS base capture output api)
  target_sources(hwtrace_library PRIVATE $<TARGET_OBJECTS:hwtrace_${layer}>)
endforeach()
target_link_libraries(hwtrace_library PRIVATE hwtrace_api)
target_link_options(hwtrace_library PRIVATE
  -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  -Wl,--exclude-libs=ALL,--as-needed,--gc-sections,--no-undefined)
target_include_directories(hwtrace_library INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(hwtrace_library INTERFACE cxx_std_20)
set_target_properties(hwtrace_library PROPERTIES
  OUTPUT_NAME hwtrace
  EXPORT_NAME hwtrace
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LINKER_LANGUAGE CXX
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

install(TARGETS hwtrace_library EXPORT hwtrace)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/hwtrace TYPE INCLUDE)

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/hwtrace)
write_basic_package_version_file(hwtrace-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT hwtrace NAMESPACE hwtrace:: FILE hwtrace-config.cmake DESTINATION ${package_folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/hwtrace-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_PREFIX})
configure_file(hwtrace.pc.in hwtrace.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/hwtrace.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# Manual pages, shell completion and documents; the targets `installable` and `deb`.

add_custom_target(installable ALL)
add_dependencies(installable hwtrace hwtrace_library)

# The command describes itself, so it must be able to run here.
if(NOT CMAKE_CROSSCOMPILING)
  set(described ${PROJECT_BINARY_DIR}/described)
  add_custom_command(OUTPUT ${described}/man1/hwtrace.1
                     COMMAND hwtrace --describe-into ${described} DEPENDS hwtrace)
  add_custom_target(descriptions DEPENDS ${described}/man1/hwtrace.1)
  add_dependencies(installable descriptions)
  install(DIRECTORY ${described}/man1 TYPE MAN)
  install(FILES ${described}/hwtrace.bash RENAME hwtrace
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  # Debian's zsh reads site-functions only under /usr/local.
  install(CODE [[set(zsh_folder site-functions)
                 if(CMAKE_INSTALL_PREFIX MATCHES "/usr$")
                   set(zsh_folder vendor-completions)
                 endif()]])
  install(FILES ${described}/_hwtrace DESTINATION "${CMAKE_INSTALL_DATADIR}/zsh/\${zsh_folder}")
endif()

file(GLOB documents CONFIGURE_DEPENDS *.md LICENSE*)
install(FILES ${documents} TYPE DOC)
install(DIRECTORY docs examples TYPE DOC)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The hwtrace project")
set(CPACK_PACKAGE_DESCRIPTION
    "hwtrace records every branch that a process, a kernel or a virtual machine
takes, with Intel PT or Arm CoreSight or with no trace hardware. This package
has the command, the guest agent, the QEMU plugin and the C and C++ library.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(control ${PROJECT_BINARY_DIR}/debian)
file(WRITE ${control}/triggers "activate-noawait ldconfig\n")
file(WRITE ${control}/shlibs "libhwtrace ${PROJECT_VERSION_MAJOR} hwtrace (>= ${PROJECT_VERSION})\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${control}/triggers ${control}/shlibs)
# What is loaded or started only when an option asks for it.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libdebuginfod1)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "afl++, qemu-system-x86")
include(CPack)

add_custom_target(deb COMMAND ${CMAKE_CPACK_COMMAND} --config CPackConfig.cmake USES_TERMINAL)
add_dependencies(deb installable)

pkg_check_modules(elfutils REQUIRED IMPORTED_TARGET GLOBAL libelf libdw zlib)
find_library(IBERTY_LIBRARY iberty REQUIRED)
hwtrace_layer(image hwtrace_base)
target_link_libraries(hwtrace_image PRIVATE PkgConfig::elfutils ${IBERTY_LIBRARY} ${CMAKE_DL_LIBS})

find_package(ZLIB REQUIRED GLOBAL)
hwtrace_layer(output hwtrace_analysis ZLIB::ZLIB)

# The report's page, with its style and script, as one C++ string literal.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
             report/page.html report/style.css report/script.js)
file(READ report/page.html page)
file(READ report/style.css REPORT_STYLE)
file(READ report/script.js REPORT_SCRIPT)
file(CONFIGURE OUTPUT report_page.inc CONTENT "R\"page(${page})page\"\n" @ONLY)
target_include_directories(hwtrace_output PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(hwtrace_output PRIVATE ${HWTRACE_HOT_OPTIONS})

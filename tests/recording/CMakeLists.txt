find_package(nlohmann_json REQUIRED)
hwtrace_test(recording hwtrace_api PkgConfig::reader_libraries nlohmann_json::nlohmann_json)
add_dependencies(recording_test hwtrace)

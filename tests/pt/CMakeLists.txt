find_package(nlohmann_json REQUIRED)
hwtrace_test(pt hwtrace_pt ipt nlohmann_json::nlohmann_json)

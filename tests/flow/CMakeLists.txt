find_package(nlohmann_json REQUIRED)
hwtrace_test(flow hwtrace_flow ipt nlohmann_json::nlohmann_json)

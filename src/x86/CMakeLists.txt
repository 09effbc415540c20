find_package(zydis REQUIRED GLOBAL)
hwtrace_layer(x86 hwtrace_base Zydis::Zydis)

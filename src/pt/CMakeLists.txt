find_package(hwy REQUIRED GLOBAL)
hwtrace_layer(pt hwtrace_base hwy::hwy)

# Only its headers; see find_vector_lexers().
find_package(hwy REQUIRED)
hwtrace_layer(pt hwtrace_base)

__attribute__((visibility("default"))) int late_function(int value) { return value * 3 + 1; }

#pragma once

// Shifts by a variable count are a good part of the hot loops, and cheaper with BMI2. A resolver
// runs before ThreadSanitizer is ready, and Clang cannot clone a template.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define HWTRACE_HOT_LOOP __attribute__((flatten, target_clones("default", "arch=x86-64-v3")))
#else
#define HWTRACE_HOT_LOOP __attribute__((flatten))
#endif

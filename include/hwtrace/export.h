#pragma once

/* Marks what the shared library exports. */
#define HWTRACE_API __attribute__((visibility("default")))

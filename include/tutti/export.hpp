#pragma once

#if __cplusplus < 202002L
#error "Tutti needs C++20: compile with -std=c++20 or later. In Meson, set cpp_std=c++20."
#endif

/// Marks a class or a function that the shared library exports. Whatever lacks it is hidden.
#define TUTTI_API __attribute__((visibility("default")))

/// Marks a private class that is nested in an exported one, and would otherwise be exported with it.
#define TUTTI_HIDDEN __attribute__((visibility("hidden")))

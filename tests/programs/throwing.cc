// A plug-in that brings the C++ library into a C program, and catches a failure to allocate.
#include <cstdio>
#include <new>

static char *volatile held;
static volatile size_t too_much = size_t{1} << 60;

extern "C" void run() {
    try {
        held = new char[too_much];
    } catch (const std::bad_alloc &) {
        std::puts("caught");
    }
}

// Leaks through three forms of `new`, frees through a fourth, and catches the failure of a fifth.
#include <cstdint>
#include <new>

struct alignas(128) Wide { char bytes[256]; };
static void *volatile held;

__attribute__((noinline)) static void make_objects() {
    held = new std::int64_t;
    held = new char[100];
    held = new Wide;
    held = new (std::nothrow) char[50];
    delete[] static_cast<char *>(held);
    held = nullptr;
}

int main(int argc, char **) {
    make_objects();
    try {
        held = new char[static_cast<std::size_t>(argc) << 60];
    } catch (const std::bad_alloc &) {
        return 7;
    }
    return 1;
}

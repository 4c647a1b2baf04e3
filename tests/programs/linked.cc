// Calls an allocator that may be linked in, in each of the ways that it offers.
#include <cstdlib>
#include <cstring>
#include <new>
#include <thread>
#include <unistd.h>

#define APART extern "C" __attribute__((noinline, noclone))
extern "C" {
__attribute__((weak)) void *mallocx(size_t, int);
__attribute__((weak)) void *rallocx(void *, size_t, int);
__attribute__((weak)) size_t xallocx(void *, size_t, size_t, int);
__attribute__((weak)) void sdallocx(void *, size_t, int);
__attribute__((weak)) void *mi_malloc_aligned(size_t, size_t);
__attribute__((weak)) void *mi_realloc_aligned(void *, size_t, size_t);
__attribute__((weak)) char *mi_strdup(const char *);
__attribute__((weak)) void mi_free(void *);
}

static void *volatile kept;
struct alignas(128) Wide { char bytes[256]; };

APART void in_c() {
    for (int i = 0; i < 1000; i++) {
        kept = malloc(10);
        free(kept = realloc(kept, 2000));
        free(kept = calloc(3, 10));
        free(kept = aligned_alloc(64, 128));
    }
}

APART void in_cpp() {
    for (int i = 0; i < 1000; i++) {
        delete (long *)(kept = new long);
        delete[] (char *)(kept = new char[100]);
        delete (Wide *)(kept = new Wide);
    }
}

// Each does 3000 allocations of 300,000 bytes in all, or nothing.
APART void in_its_own_interface() {
    for (int i = 0; i < 1000 && mallocx; i++) {
        kept = rallocx(mallocx(60, 6), 120, 0);
        xallocx(kept, 120, 0, 0);
        sdallocx(kept, 120, 0);
    }
    for (int i = 0; i < 1000 && mi_free; i++) {
        mi_free(kept = mi_realloc_aligned(mi_malloc_aligned(96, 64), 200, 64));
        mi_free(kept = mi_strdup("abc"));
    }
}

APART void lose() {
    for (int i = 0; i < 100; i++) kept = memset(malloc(1000), 0, 1000);
    kept = 0;
}

int main() {
    std::thread(in_c).join();
    in_cpp();
    in_its_own_interface();
    std::thread(lose).join();
    try {
        // mimalloc would abort. The buffer of `puts` could start out with old pointers in it.
        if (!mi_free) kept = new char[(size_t)1 << (62 - !!kept)];
    } catch (const std::bad_alloc &) {
        write(1, "bad_alloc\n", 10);
    }
    return 3;
}

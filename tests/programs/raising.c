/* An allocator that wraps the next one, and is interrupted by a signal in each call for 12,345
 * bytes. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stddef.h>

void *malloc(size_t size) {
    static void *(*next)(size_t);
    if (!next) next = dlsym(RTLD_NEXT, "malloc");
    if (size == 12345) raise(SIGUSR1);
    return next(size);
}

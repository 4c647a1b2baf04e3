/* Allocates a million blocks at one call site, each of another size. With an argument N, it keeps every Nth block. */
#include <stdlib.h>

#ifndef SIZES
#define SIZES 1000000
#endif

static void *volatile block;

int main(int count, char **arguments) {
    long kept_every = count > 1 ? atol(arguments[1]) : 0;
    for (long size = 1; size <= SIZES; size++) {
        block = malloc(size);
        if (!kept_every || size % kept_every) free(block);
    }
    return 0;
}

/* Calls malloc and free ten million times each, for blocks so small that sampling passes over nearly all. */
#include <stdlib.h>

#define SLOTS 1024

static void *volatile slots[SLOTS];

int main(void) {
    for (long call = 0; call < 10000000; call++) {
        free(slots[call % SLOTS]);
        slots[call % SLOTS] = malloc(16);
    }
    return 0;
}

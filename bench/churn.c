/* Makes ten million allocations of mixed sizes and lifetimes, from stacks of one to eight calls below main. */
#include <stdlib.h>

#ifndef ALLOCATIONS
#define ALLOCATIONS 10000000
#endif
#define SLOTS 1024

static void *volatile slots[SLOTS];

__attribute__((noinline)) static void replace(unsigned depth, unsigned slot, size_t size) {
    if (depth) {
        replace(depth - 1, slot, size);
        /* Keeps the call from becoming a jump. */
        __asm__("");
        return;
    }
    free(slots[slot]);
    slots[slot] = malloc(size);
}

int main(void) {
    unsigned long state = 1;
    for (long left = ALLOCATIONS; left; left--) {
        state = state * 6364136223846793005 + 1442695040888963407;
        replace(state >> 61, (state >> 40) % SLOTS, 16 + (state >> 32) % 32 * 16);
    }
    return 0;
}

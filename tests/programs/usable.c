/* Prints sizes, each with what the allocator gives for it. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    static size_t asked[512], given[512];
    int count = 0;
    /* Largest first and nothing freed, so that no block comes from a leftover piece of the heap. */
    for (size_t size = 9000000; size > 0; size -= size / 12 + 1, count++)
        given[count] = malloc_usable_size(malloc(asked[count] = size));
    while (count--) printf("%zu %zu\n", asked[count], given[count]);
    return 0;
}

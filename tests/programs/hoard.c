/* Touches 40 MiB that it gets from the source that argv[1] names, as an allocator with no telling
 * symbol would. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "until.h"

#define BYTES (40 << 20)

static char pool[BYTES];
static void *volatile held;

int main(int argc, char **argv) {
    const char *source = argv[argc - 1];
    /* The recorder allows for each huge page that a block lies in. Their number must not depend on
     * where the heap starts. */
    sbrk(-(long)sbrk(0) & ((2 << 20) - 1));
    int sharing = strcmp(source, "shared") ? MAP_PRIVATE : MAP_SHARED;
    volatile char *memory = !strcmp(source, "static") ? pool
                            : !strcmp(source, "sbrk") ? sbrk(BYTES)
                            : !strcmp(source, "malloc")
                                ? malloc(BYTES)
                                : mmap(NULL, BYTES, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    /* Far more than that passes through the heap, in which it could not hide. */
    for (int count = 0; count < 1000; count++) free(held = malloc(100000));
    /* A few huge pages in a short life leave neither samples of faults nor a reading of the
     * size. */
    int is_brief = !strcmp(source, "brief");
    if (is_brief) madvise((void *)memory, BYTES, MADV_HUGEPAGE);
    for (long at = 0; at < BYTES; at += 4096) memory[at] = 1;
    /* The test closes our input once the recorder has read our size. */
    if (!is_brief) wait_for_closed_input();
    if (!strcmp(source, "malloc")) free((void *)memory);
    return 0;
}

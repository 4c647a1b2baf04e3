/* Has its own malloc but no reallocarray, for which glibc's calls the program's realloc. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Alignas(16) char pool[1 << 20];
static size_t used;

void *malloc(size_t size) {
    size_t *header = (size_t *)(pool + used);
    used += 16 + (size + 15) / 16 * 16;
    *header = size;
    return header + 2;
}

void free(void *block) { (void)block; }

void *calloc(size_t count, size_t size) { return malloc(count * size); }

void *realloc(void *old, size_t size) { return old ? memcpy(malloc(size), old, ((size_t *)old)[-2]) : malloc(size); }

int main(void) {
    int *list = malloc(16);
    list[0] = 7;
    list = reallocarray(list, 100, sizeof *list);
    printf("%d\n", list[0]);
    return 0;
}

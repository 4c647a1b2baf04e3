/* Builds a heap of ten million blocks and 1 GB, in the shape that its first argument names, and
   prints the time at which it returns. With a second argument, no pointer leads to a neighbour.
   With -DWAITS it first waits for the end of its input. -DBLOCKS and -DBYTES change the blocks. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifndef BLOCKS
#define BLOCKS 10000000
#define BYTES 100
#endif

struct node {
    struct node *links[3];
};

struct node *volatile root, **volatile table;

static size_t random_below(size_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 32) * limit >> 32;
}

int main(int count, char **words) {
    const char *shape = count > 1 ? words[1] : "";
    struct node **nodes = malloc(BLOCKS * sizeof *nodes);
    for (size_t i = 0; i < BLOCKS; i++) {
        size_t other = count > 2 ? random_below(i + 1) : i;
        nodes[i] = nodes[other];
        nodes[other] = calloc(1, BYTES);
    }
    for (size_t i = 0; i + 1 < BLOCKS; i++) {
        if (strcmp(shape, "list") == 0) {
            nodes[i]->links[0] = nodes[i + 1];
        } else if (strcmp(shape, "tree") == 0) {
            nodes[i / 2]->links[i % 2] = nodes[i + 1];
            nodes[i + 1]->links[2] = nodes[i / 2];
        } else if (strcmp(shape, "cache") == 0) {
            nodes[i]->links[0] = nodes[i + 1];
            nodes[i + 1]->links[1] = nodes[i];
        } else {
            for (int link = 0; link < 3; link++) nodes[i]->links[link] = nodes[random_below(BLOCKS)];
        }
    }
    root = nodes[0];
    if (strcmp(shape, "cache") == 0) table = nodes;
    else free(nodes);

    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    printf("%ld.%09ld\n", (long)now.tv_sec, now.tv_nsec);
#ifdef WAITS
    fflush(stdout);
    getchar();
#endif
}

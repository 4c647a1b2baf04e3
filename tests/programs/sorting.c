/* Sorts through the C library on two threads, until the limit in argv[1] (see until.h). With
 * argv[2], it does so on one thread, at the bottom of a recursion that deep, of 1 KiB a level,
 * which it goes down slowly. */
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "until.h"

#ifndef COMPARE
#define COMPARE compare
#endif
#define KEPT __attribute__((noinline))

static const char *limit;
static int depth;

static KEPT int COMPARE(const void *left, const void *right) { return *(const int *)left - *(const int *)right; }

/* Sorts until `clock` reaches `end` or, if that is 0, until the limit. */
static KEPT int sort_until(clock_t end) {
    int numbers[200];
    unsigned seed = 1;
    do {
        for (int round = 0; round < 20; round++) {
            for (int at = 0; at < 200; at++) numbers[at] = rand_r(&seed);
            qsort(numbers, 200, sizeof *numbers, COMPARE);
        }
    } while (end ? clock() < end : !is_over(limit));
    return numbers[0];
}

static KEPT int descend(int levels) {
    volatile char room[1024];
    room[0] = (char)sort_until(levels == 0 ? 0 : clock() + 2000);
    return levels == 0 ? room[0] : descend(levels - 1) + room[0];
}

static void *worker(void *unused) { return descend(0) == 1000 ? &depth : unused; }

int main(int argc, char **argv) {
    pthread_t thread;
    limit = argv[1];
    depth = argc > 2 ? atoi(argv[2]) : 0;
    if (depth == 0) pthread_create(&thread, NULL, worker, NULL);
    descend(depth);
    if (depth == 0) pthread_join(thread, NULL);
    return 0;
}

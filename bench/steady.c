/* Does a fixed amount of arithmetic, twenty calls deep, and prints how many seconds that took. */
#include <stdio.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

__attribute__((noinline)) static unsigned long work(int depth, unsigned long state) {
    if (depth) return work(depth - 1, state) ^ depth;
    for (long left = 400000000; left; left--) state = state * 6364136223846793005 + (state >> 32);
    return state;
}

int main(int argc, char **argv) {
    double start = now();
    volatile unsigned long result = work(20, argc);
    printf("%.6f\n", now() - start);
    return !argv || !result;
}

// Starts short threads that work on ever different stacks, sleep and allocate, beside one long
// wait, until standard input ends.
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void descend(int depth, unsigned path);
static void left(int depth, unsigned path) { descend(depth, path); }
static void right(int depth, unsigned path) { descend(depth, path); }

static void descend(int depth, unsigned path) {
    if (depth > 0) {
        (path & 1 ? left : right)(depth - 1, path >> 1);
        return;
    }
    free(malloc(100));
    for (volatile int i = 0; i < 50000; i++) {}
}

static void *work(void *unused) {
    for (int i = 0; i < 20; i++) {
        descend(24, rand());
        if (i % 5 == 0) usleep(200);
    }
    return unused;
}

static void *sleeper(void *unused) {
    pause();
    return unused;
}

int main(void) {
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, sleeper, NULL);
    struct pollfd input = {.fd = 0, .events = POLLIN};
    while (poll(&input, 1, 0) == 0) {
        for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, work, NULL);
        for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    }
}

/* Spends three times as long in `three` as in `one` for argv[1] milliseconds of CPU time, beside a thread that sleeps.
 * Prints a word, and exits with status 7. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static void spin(long count) { for (volatile long left = count; left > 0; left--) {} }
static void three(long count) { spin(3 * count); }
static void one(long count) { spin(count); }
static void *nap(void *unused) { for (;;) usleep(20000); return unused; }

int main(int argc, char **argv) {
    pthread_t sleeper;
    pthread_create(&sleeper, NULL, nap, NULL);
    while (clock() / 1000 < atol(argv[argc - 1])) {
        /* Rounds of one length could fall into step with the sampler. */
        long count = 40000 + rand() % 260000;
        three(count);
        one(count);
    }
    puts("done");
    return 7;
}

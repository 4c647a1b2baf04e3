/* Spends three times as long in `three` as in `one`, beside a thread that sleeps, until the limit
 * in argv[1] (see until.h). Prints a word, and exits with status 7. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "until.h"

static void spin(long count) { for (volatile long left = count; left > 0; left--) {} }
/* Three calls, since a loop that is three times as long need not take three times as long. */
static void three(long count) { spin(count); spin(count); spin(count); }
static void one(long count) { spin(count); }
static void *nap(void *unused) { for (;;) usleep(20000); return unused; }

int main(int argc, char **argv) {
    pthread_t sleeper;
    pthread_create(&sleeper, NULL, nap, NULL);
    while (!is_over(argv[argc - 1])) {
        /* Rounds are short, so that samples are independent even if the thread runs only briefly
         * between them. Their length varies, so that they cannot fall into step with a sampler. */
        for (int round = 0; round < 50; round++) {
            long count = 4000 + rand() % 26000;
            three(count);
            one(count);
        }
    }
    puts("done");
    return 7;
}

/* Spends three times as long on one line of `work`, through an inlined function, as on another,
 * until the limit in argv[1] (see until.h). */
#include <stdlib.h>

#include "until.h"

static volatile long sink;

#define CHURN(count) for (long left = (count); left > 0; left--) sink = sink * 31 + 1

static inline __attribute__((always_inline)) void churn(long count) {
    CHURN(count); /* inside */
}

__attribute__((noinline)) void work(long count) {
    churn(3 * count); /* three */
    CHURN(count); /* one */
}

__attribute__((noinline)) void other(long count) {
    churn(count);
}

int main(int argc, char **argv) {
    while (!is_over(argv[argc - 1])) {
        /* Rounds of one length could fall into step with the sampler. */
        long count = 20000 + rand() % 130000;
        work(count);
        other(count);
    }
    return 0;
}

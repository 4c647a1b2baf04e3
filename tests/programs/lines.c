/* Spends three times as long on one line of `work`, through an inlined function, as on another,
 * until the limit in argv[1] (see until.h). */
#include <stdlib.h>

#include "until.h"

static volatile double sink;

/* A chain of divisions takes the same time in both copies of the loop. A short body would not. */
#define DIVIDED(value) ((value) / 1.1 / 1.1 / 1.1 / 1.1)
#define SLOWLY(value) DIVIDED(DIVIDED(DIVIDED(DIVIDED(value))))
#define CHURN(count) for (long left = (count); left > 0; left--) sink = SLOWLY(sink + 1)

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
        long count = 500 + rand() % 3000;
        work(count);
        other(count);
    }
    return 0;
}

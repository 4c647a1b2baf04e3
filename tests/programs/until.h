/* Lets a test decide when a program ends, by closing the program's standard input. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Whether standard input is at its end. The tests never write to it. */
static inline int is_input_closed(void) { return poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) > 0; }

static inline void wait_for_closed_input(void) {
    while (poll(&(struct pollfd){0, POLLIN, 0}, 1, -1) <= 0) {}
}

/* Whether the process has used `limit` milliseconds of CPU time or, if `limit` is "-", whether its
 * standard input has been closed. */
static inline int is_over(const char *limit) {
    return strcmp(limit, "-") ? clock() / 1000 >= atol(limit) : is_input_closed();
}

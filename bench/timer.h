/* Makes a program report the time of its `main`, as sqlite3's `.timer` does. Compile it with `-include timer.h`. */
#include <stdio.h>
#include <time.h>

static double started_at, cpu_at_start;

static double seconds_on(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

__attribute__((constructor)) static void start_timer(void) {
    started_at = seconds_on(CLOCK_MONOTONIC);
    cpu_at_start = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
}

/* The exact clock does not tell user time from system time, and only their sum is used. */
__attribute__((destructor)) static void report_times(void) {
    double cpu = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - cpu_at_start;
    fprintf(stderr, "Run Time: real %f user %f sys 0\n", seconds_on(CLOCK_MONOTONIC) - started_at, cpu);
}

/* Shares one CPU with three children that never stop, so that it is mostly ready to run but not
 * running. Prints the nanoseconds of CPU time that it has had. */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

static long cpu_time(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

int main(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    for (int count = 0; count < 3; count++) {
        if (fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            prctl(PR_SET_NAME, "rival");
            for (;;) {}
        }
    }
    while (cpu_time() < 400000000) {
        for (volatile int round = 0; round < 100000; round++) {}
    }
    printf("%ld\n", cpu_time());
    return 0;
}

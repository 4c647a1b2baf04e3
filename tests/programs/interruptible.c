/* Waits in calls that fail or end early if the thread is stopped, and prints how often one did.
 * With an argument, it repeats the long waits until its standard input is closed. */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "until.h"

int wait_for_input(int set, int milliseconds) {
    struct epoll_event event;
    return epoll_wait(set, &event, 1, milliseconds) != 0;
}

int wait_for_signal(void) {
    sigset_t none;
    sigemptyset(&none);
    sigtimedwait(&none, NULL, &(struct timespec){0, 100000000});
    return errno != EAGAIN;
}

int wait_for_peer(void) {
    int ends[2];
    char byte;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 100000}, sizeof(struct timeval));
    return read(ends[0], &byte, 1) != -1 || errno != EAGAIN;
}

int main(int argc, char **argv) {
    int set = epoll_create1(0), failures = 0;
    (void)argv;
    do failures += wait_for_input(set, 300) + wait_for_signal() + wait_for_peer();
    while (argc > 1 && !is_input_closed());
    /* Here the thread is often running when it is asked to stop, and in the call by the time that
     * it does. */
    for (int round = 0; round < 500; round++) {
        for (volatile int spin = 0; spin < 50000; spin++) {}
        failures += wait_for_input(set, 1);
    }
    printf("%d failed\n", failures);
    return 0;
}

/* Starts 20 threads that sleep, and after argv[2] microseconds ends in the way that argv[1] names.
 * Whichever way, the process finally exits with status 7, or dies of SIGKILL. With "relay", a
 * second thread runs the program again, argv[2] times over. With a third argument, the delay starts
 * once standard input is closed. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "until.h"

static char **words;

static void *nap(void *unused) {
    for (;;) pause();
    return unused;
}

static void *run_again(void *unused) {
    execl(words[0], words[0], "return", "3000", (char *)NULL);
    return unused;
}

static void *relay(void *unused) {
    char left[16];
    if (atoi(words[2]) == 0) exit(7);
    snprintf(left, sizeof left, "%d", atoi(words[2]) - 1);
    execl(words[0], words[0], "relay", left, (char *)NULL);
    return unused;
}

static void *exit_later(void *unused) {
    usleep(3000);
    exit(7);
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (argc < 3) return 2;
    words = argv;
    if (!strcmp(argv[1], "relay")) {
        pthread_create(&thread, NULL, relay, NULL);
        nap(NULL);
    }
    for (int count = 0; count < 20; count++) pthread_create(&thread, NULL, nap, NULL);
    if (argc > 3) wait_for_closed_input();
    usleep(atoi(argv[2]));
    if (!strcmp(argv[1], "exec")) run_again(NULL);
    if (!strcmp(argv[1], "kill")) raise(SIGKILL);
    if (!strcmp(argv[1], "thread-exec")) {
        pthread_create(&thread, NULL, run_again, NULL);
        nap(NULL);
    }
    if (!strcmp(argv[1], "thread-exit")) {
        pthread_create(&thread, NULL, exit_later, NULL);
        pthread_exit(NULL);
    }
    return 7;
}

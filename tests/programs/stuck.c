/* One thread waits for a mutex that is never released, and another in epoll_wait, which must never
 * be interrupted. With an argument, the program instead wakes a thread 50 times and exits. */
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "asleep.h"

static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;
static sem_t turn;
static _Atomic int taker;

static void *wait_for_lock(void *unused) {
    pthread_mutex_lock(&held);
    return unused;
}

static void *wait_for_events(void *unused) {
    struct epoll_event event;
    epoll_wait(epoll_create1(0), &event, 1, -1);
    exit(3);
    return unused;
}

static void *take_turns(void *unused) {
    for (int count = 0; count < 50; count++) {
        taker = gettid();
        sem_wait(&turn);
    }
    return unused;
}

static void give_turns(void) {
    for (int count = 0; count < 50; count++) {
        wait_until_blocked(&taker);
        sem_post(&turn);
    }
}

int main(int argc, char **argv) {
    pthread_t thread;
    (void)argv;
    if (argc > 1) {
        sem_init(&turn, 0, 0);
        pthread_create(&thread, NULL, take_turns, NULL);
        give_turns();
        return pthread_join(thread, NULL);
    }
    pthread_mutex_lock(&held);
    pthread_create(&thread, NULL, wait_for_lock, NULL);
    pthread_create(&thread, NULL, wait_for_events, NULL);
    for (;;) pause();
}

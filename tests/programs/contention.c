/* Two mutexes, of which one is held for long, beside eight workers that never get any work.
 *
 * The threads take each step in a fixed order, so a busy machine changes how long the waits are but
 * not who waits for whom: in each round, one reader blocks on the ledger while the writer has it. */
#define _GNU_SOURCE
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#include "asleep.h"

enum { ROUNDS = 10, READERS = 2, WORKERS = 8 };

pthread_mutex_t ledger_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t counter_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t queue_filled = PTHREAD_COND_INITIALIZER;
static int is_closed;
static long counter;
/* The number of rounds in which the writer has taken the ledger, and in which it has been read. */
static _Atomic int rounds_begun, rounds_read;
/* The id of the thread that is about to block, for `wait_until_blocked`. */
static _Atomic int blocking;
static _Atomic int workers_left;

static long microseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static void rewrite_ledger(void) {
    pthread_mutex_lock(&ledger_lock);
    long start = microseconds();
    rounds_begun++;
    wait_until_blocked(&blocking);
    /* The wait for the ledger must outweigh the delays in getting a CPU, which were just timed. */
    usleep(20000 + 2 * (microseconds() - start));
    pthread_mutex_unlock(&ledger_lock);
}

static void read_ledger(void) {
    blocking = gettid();
    pthread_mutex_lock(&ledger_lock);
    pthread_mutex_unlock(&ledger_lock);
}

static void count(void) {
    pthread_mutex_lock(&counter_lock);
    counter++;
    pthread_mutex_unlock(&counter_lock);
}

static void *writer(void *unused) {
    pthread_setname_np(pthread_self(), "writer");
    for (int round = 0; round < ROUNDS; round++) {
        rewrite_ledger();
        while (rounds_read <= round) usleep(1000);
        count();
    }
    return unused;
}

static void *reader(void *first_round) {
    pthread_setname_np(pthread_self(), "reader");
    for (long round = (long)first_round; round < ROUNDS; round += READERS) {
        while (rounds_begun <= round) usleep(3000);
        read_ledger();
        count();
        rounds_read++;
    }
    return 0;
}

static void *await_job(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    pthread_mutex_lock(&queue_lock);
    blocking = gettid();
    while (!is_closed)
        pthread_cond_wait(&queue_filled, &queue_lock);
    pthread_mutex_unlock(&queue_lock);
    workers_left--;
    return unused;
}

int main(void) {
    pthread_t workers[WORKERS], users[1 + READERS];
    /* Workers start and end one at a time, so that none waits for the queue's mutex. */
    for (; workers_left < WORKERS; workers_left++) {
        pthread_create(&workers[workers_left], 0, await_job, 0);
        wait_until_blocked(&blocking);
    }
    for (long i = 0; i <= READERS; i++)
        pthread_create(&users[i], 0, i < READERS ? reader : writer, (void *)i);
    for (int i = 0; i <= READERS; i++)
        pthread_join(users[i], 0);
    pthread_mutex_lock(&queue_lock);
    is_closed = 1;
    pthread_mutex_unlock(&queue_lock);
    for (int left = WORKERS; left > 0; left--) {
        pthread_cond_signal(&queue_filled);
        while (workers_left >= left) usleep(1000);
    }
    for (int i = 0; i < WORKERS; i++)
        pthread_join(workers[i], 0);
}

/* Two mutexes, of which one is held for long, beside eight workers that never get any work. */
#define _GNU_SOURCE
#include <pthread.h>
#include <unistd.h>

pthread_mutex_t ledger_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t counter_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t queue_filled = PTHREAD_COND_INITIALIZER;
static int is_closed;
static long counter;

static void rewrite_ledger(void) {
    pthread_mutex_lock(&ledger_lock);
    usleep(20000);
    pthread_mutex_unlock(&ledger_lock);
}

static void read_ledger(void) {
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
    for (int round = 0; round < 15; round++) {
        rewrite_ledger();
        count();
        usleep(1000);
    }
    return unused;
}

static void *reader(void *unused) {
    pthread_setname_np(pthread_self(), "reader");
    for (int round = 0; round < 15; round++) {
        usleep(3000);
        read_ledger();
        count();
    }
    return unused;
}

static void *await_job(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    pthread_mutex_lock(&queue_lock);
    while (!is_closed)
        pthread_cond_wait(&queue_filled, &queue_lock);
    pthread_mutex_unlock(&queue_lock);
    return unused;
}

int main(void) {
    pthread_t threads[11];
    for (int i = 0; i < 11; i++)
        pthread_create(&threads[i], 0, i == 0 ? writer : i < 3 ? reader : await_job, 0);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], 0);
    pthread_mutex_lock(&queue_lock);
    is_closed = 1;
    pthread_mutex_unlock(&queue_lock);
    pthread_cond_broadcast(&queue_filled);
    for (int i = 3; i < 11; i++)
        pthread_join(threads[i], 0);
}

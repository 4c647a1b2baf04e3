/* The native half of Native.java. It keeps 3 MB, frees 1 MB, and waits about 200 ms for a mutex. */
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
void *volatile kept;

void keep(void) { kept = malloc(1000000); kept = calloc(2, 1000000); }
void drop(void) { free(kept = malloc(1000000)); }

void *contend(void *unused) {
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    return unused;
}

void Java_Native_work(void) {
    keep();
    drop();
    pthread_t other;
    pthread_mutex_lock(&mutex);
    pthread_create(&other, NULL, contend, NULL);
    struct timespec left = {0, 200000000};
    while (nanosleep(&left, &left)) {} /* The profiler's signals interrupt it. */
    pthread_mutex_unlock(&mutex);
    pthread_join(other, NULL);
}

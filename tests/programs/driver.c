/* The main thread works, sets a timer, and waits for a driver thread, which has been blocked on
 * that timer all along. */
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

static int device;
static sem_t done;

static void *drive(void *unused) {
    pthread_setname_np(pthread_self(), "device");
    uint64_t expirations;
    while (read(device, &expirations, sizeof expirations) > 0)
        sem_post(&done);
    return unused;
}

static void work(void) {
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 2;)
        for (volatile int i = 0; i < 100000; i++) {}
}

int main(void) {
    device = timerfd_create(CLOCK_MONOTONIC, 0);
    sem_init(&done, 0, 0);
    pthread_t driver;
    pthread_create(&driver, 0, drive, 0);
    work();
    timerfd_settime(device, 0, &(struct itimerspec){.it_value.tv_nsec = 20000000}, 0);
    sem_wait(&done);
}

/* Two threads pass a byte through a pipe, with a sleep between turns. */
#include <pthread.h>
#include <unistd.h>

static int ends[2];

static void *reader(void *unused) {
    for (char byte; read(ends[0], &byte, 1) == 1;) continue;
    return unused;
}

int main(void) {
    pthread_t thread;
    if (pipe(ends) || pthread_create(&thread, 0, reader, 0)) return 1;
    for (int turn = 0; turn < 4; turn++) {
        usleep(5000);
        if (write(ends[1], "x", 1) != 1) return 1;
    }
    close(ends[1]);
    return pthread_join(thread, 0);
}

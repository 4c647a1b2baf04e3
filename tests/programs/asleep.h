/* Lets one thread wait until another is blocked, however long a busy machine takes to get there. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int is_asleep(int tid) {
    char path[64], status[256] = "";
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", tid);
    int file = open(path, O_RDONLY);
    ssize_t length = read(file, status, sizeof status - 1);
    close(file);
    return length > 0 && strstr(status, ") S ");
}

/* The other thread stores its id in `tid` just before the call in which it will block. This clears
 * the id again, for the next time. */
static void wait_until_blocked(_Atomic int *tid) {
    while (*tid == 0 || !is_asleep(*tid)) usleep(500);
    *tid = 0;
}

/* Forks a thousand children in turn, each of which makes ten allocations and ends. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile held;

int main(void) {
    for (int child = 0; child < 1000; child++) {
        if (fork() == 0) {
            for (int block = 0; block < 10; block++) free(held = malloc(100));
            _exit(0);
        }
        wait(NULL);
    }
    return 0;
}

/* The same 100,000 bytes fault 1,000 times over. argv[1] picks why: "forks" protect them, or
 * "trims" give them back. */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile held;

int main(int argc, char **argv) {
    for (int count = 0; count < 1000; count++) {
        memset(held = malloc(100000), 1, 100000);
        free(held);
        if (!strcmp(argv[argc - 1], "trims")) malloc_trim(0);
        else if (fork() == 0) _exit(0);
        wait(NULL);
    }
    return 0;
}

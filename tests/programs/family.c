/* Leaves its work to descendants. argv[1] picks how, and argv[2] is a file that one of them waits
 * for or makes. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile held;

void serve(void) {
    held = malloc(1 << 20);
    for (volatile long round = 0; round < 3000000; round++) {}
}

void work(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;;) {}
}

int main(int argc, char **argv) {
    const char *file = argv[argc - 1];
    alarm(900);
    /* A daemon whose forebears each live for less time than it takes to look at them. */
    int is_elusive = !strcmp(argv[1], "elusive-daemon");
    for (int count = 0; is_elusive && count < 500; count++) {
        if (fork()) _exit(0);
    }
    if (is_elusive || !strcmp(argv[1], "daemon")) {
        if (fork() || setsid() < 0 || daemon(1, 0)) return 0;
        alarm(900);
        do usleep(400000); while (access(file, F_OK));
        for (int count = 0; count < 100; count++) serve();
        return unlink(file);
    }
    /* A child that only waits, and a grandchild that works. */
    if (fork() == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (fork() == 0) work();
        close(creat(file, 0644));
    }
    wait(NULL);
    return 0;
}

/* Moves large blocks in single calls, which never return a short count unless the thread is stopped
 * in them. Prints how many did, and whether the bytes arrived in order. Then it sleeps under a
 * filter that forbids restarting a sleep. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define BYTES (1 << 20)
#define ROUNDS 100

static unsigned char sent[BYTES], got[BYTES];

static int receive(int end, int is_socket) {
    int faults = 0;
    for (int round = 0; round < ROUNDS; round++) {
        ssize_t count = is_socket ? recv(end, got, BYTES, MSG_WAITALL) : 0, piece = 1;
        while (!is_socket && count < BYTES && piece > 0) count += piece = read(end, got + count, BYTES - count);
        faults += count != BYTES || memcmp(sent, got, BYTES);
    }
    return faults;
}

static void exchange(const char *what, int ends[2], int is_socket) {
    if (fork() == 0) close(ends[1]), _exit(receive(ends[0], is_socket));
    int short_counts = 0, status;
    struct iovec parts[] = {{sent, 1000}, {sent + 1000, BYTES - 1000}};
    for (int round = 0; round < ROUNDS; round++) {
        short_counts += (round % 2 ? writev(ends[1], parts, 2) : write(ends[1], sent, BYTES)) != BYTES;
    }
    close(ends[1]);
    wait(&status);
    printf("%s: %d short, receiver %d\n", what, short_counts, status);
}

int main(void) {
    int ends[2], device = open("/dev/urandom", O_RDONLY), short_counts = 0;
    for (int round = 0; round < 20; round++) {
        short_counts += (read(device, sent, BYTES) != BYTES) + (getrandom(sent, BYTES, 0) != BYTES);
    }
    printf("random: %d short\n", short_counts);
    if (pipe(ends) == 0) exchange("pipe", ends, 0);
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0) exchange("socket", ends, 1);

    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_restart_syscall, 0, 1),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof rules / sizeof *rules, rules});
    for (int round = 0; round < 300; round++) usleep(500);
    return 0;
}

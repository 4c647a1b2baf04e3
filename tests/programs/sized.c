// sized COUNTER SIZE...: leaks blocks of 1 KiB, as many as the next SIZE says. The length of the
// file COUNTER counts the runs.
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

void *volatile kept;

int main(int count, char **words) {
    int counter = open(words[1], O_WRONLY | O_APPEND | O_CREAT, 0600);
    off_t runs = lseek(counter, 0, SEEK_END);
    for (int left = atoi(words[2 + runs % (count - 2)]); left > 0; left--) kept = malloc(1024);
    return write(counter, "x", 1) != 1;
}

/* Holds 64 KiB for a while, leaks 3,000 bytes, and churns through small blocks. */
#include <stdlib.h>
#include <string.h>

static void *grab(size_t size) { return memset(malloc(size), 1, size); }
static void leak(void) {
    for (int i = 0; i < 3; i++) grab(1000);
}
static void spike(void) { free(grab(65536)); }
static void churn(void) {
    for (int i = 0; i < 50; i++) free(grab(2048));
}

int main(void) {
    leak();
    spike();
    churn();
    return 0;
}

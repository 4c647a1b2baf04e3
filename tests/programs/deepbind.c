/* A plug-in that frees its host's blocks, and loses 500,000 bytes of its own. */
#include <stdlib.h>

static void *volatile held;

void take(void *block) { free(block); }

void run(void) {
    for (int count = 0; count < 10; count++) held = malloc(50000);
    held = NULL;
}

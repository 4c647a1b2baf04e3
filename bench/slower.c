/* Makes the program that it is preloaded into use a quarter more CPU time, all in one function. */
#include <time.h>

__attribute__((destructor)) static void added_work(void) {
    clock_t end = clock() * 5 / 4;
    while (clock() < end)
        for (volatile int left = 20000; left; left--) {}
}

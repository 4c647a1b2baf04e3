// aarch64-linux-gnu-gcc -O2 -mbranch-protection=standard -nostdlib -no-pie -s -rdynamic -Wl,-z,force-bti,-z,pac-plt \
//     -Wl,-z,max-page-size=4096 leaf.c -lc -o leaf
#include <unistd.h>

__attribute__((noipa)) int spin(int n) { return n * 3; }
__attribute__((noipa)) int hot(int n) { return spin(n) + getpid() + getuid() + getgid(); }
void _start(void) { _exit(hot(1)); }

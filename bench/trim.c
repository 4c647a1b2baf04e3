// Preloaded by resident.py: asks glibc or jemalloc to give memory back when the pipe in $TRIM_PIPE is opened.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *wait_and_trim(void *path) {
  close(open(path, O_RDONLY));
  const char *allocator = getenv("TRIM_ALLOCATOR");
  if (!strcmp(allocator, "jemalloc")) {
    int (*mallctl)(const char *, void *, size_t *, void *, size_t) = dlsym(RTLD_DEFAULT, "mallctl");
    mallctl("arena.4096.purge", 0, 0, 0, 0);
  } else {
    malloc_trim(0);
  }
  return 0;
}

__attribute__((constructor)) static void start(void) {
  pthread_t thread;
  if (getenv("TRIM_PIPE") && strcmp(program_invocation_short_name, "trace"))
    pthread_create(&thread, 0, wait_and_trim, getenv("TRIM_PIPE"));
}

// A Windows program for the sampler's tests: `game MODE SECONDS`. It prints its process id once it is under way.

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

#define APART __attribute__((noinline))

HRESULT WINAPI SetThreadDescription(HANDLE thread, PCWSTR name);

static volatile unsigned sink;
static volatile LONG frames;
static ULONGLONG deadline;

static int is_over(void) { return GetTickCount64() >= deadline; }

static inline __attribute__((always_inline)) void spin(unsigned rounds) {
    for (unsigned round = 0; round < rounds; round++) {
        sink = sink * 31 + round;
    }
}

APART void physics(unsigned rounds) { spin(3 * rounds); }
APART void shadows(unsigned rounds) { spin(rounds); }

// The alloca makes the compiler use a frame register, which no other function here does.
APART void frame(unsigned rounds) {
    volatile char *scratch = _alloca(rounds % 256 + 16);
    physics(rounds);
    shadows(rounds);
    scratch[0] = 0;
    InterlockedIncrement(&frames);
}

APART DWORD WINAPI render(void *unused) {
    SetThreadDescription(GetCurrentThread(), L"render");
    // The rounds vary, so that they cannot fall into step with the sampler.
    while (!is_over()) {
        frame(20000 + rand());
    }
    return unused != NULL;
}

APART DWORD WINAPI sleeper(void *name) {
    SetThreadDescription(GetCurrentThread(), name);
    Sleep(INFINITE);
    return 0;
}

// Nearly all of the time here goes on prologs, epilogs and tail calls.
APART unsigned odd(unsigned depth, unsigned value);
APART unsigned even(unsigned depth, unsigned value) {
    return depth == 0 ? value + sink : odd(depth - 1, odd(depth - 1, value) ^ depth);
}
APART unsigned odd(unsigned depth, unsigned value) {
    return depth == 0 ? value : even(depth - 1, value) * 3 + even(depth - 1, value + 1) + value;
}

APART DWORD WINAPI brief(void *unused) {
    for (ULONGLONG end = GetTickCount64() + 30; GetTickCount64() < end;) {
        sink = even(10, sink);
    }
    return unused != NULL;
}

static HANDLE start(LPTHREAD_START_ROUTINE function, void *argument) {
    return CreateThread(NULL, 0, function, argument, 0, NULL);
}

static void play(void) {
    start(sleeper, L"audio");
    start(sleeper, L"network");
    HANDLE thread = start(render, NULL);
    while (WaitForSingleObject(thread, 100) == WAIT_TIMEOUT) {
        printf("frames %ld\n", frames);
    }
}

static void churn(void) {
    while (!is_over()) {
        HANDLE thread = start(brief, NULL);
        WaitForSingleObject(thread, INFINITE);
        CloseHandle(thread);
    }
}

// Both libraries are linked for one address, so each takes the other's place.
APART void swap_plugins(void) {
    for (int turn = 0; !is_over(); turn++) {
        HMODULE plugin = LoadLibraryA(turn % 2 ? "first.dll" : "second.dll");
        void (*run)(void) = (void (*)(void))GetProcAddress(plugin, turn % 2 ? "first_run" : "second_run");
        for (ULONGLONG end = GetTickCount64() + 100; GetTickCount64() < end;) {
            run();
        }
        FreeLibrary(plugin);
    }
}

static void deny_access(void) {
    ACL nobody;
    SECURITY_DESCRIPTOR descriptor;
    InitializeAcl(&nobody, sizeof nobody, ACL_REVISION);
    InitializeSecurityDescriptor(&descriptor, SECURITY_DESCRIPTOR_REVISION);
    SetSecurityDescriptorDacl(&descriptor, TRUE, &nobody, FALSE);
    SetKernelObjectSecurity(GetCurrentProcess(), DACL_SECURITY_INFORMATION, &descriptor);
}

// Starts another game that leaves any job, as launchers and updaters do, and does not wait for it.
static int launch(const char *seconds) {
    char program[MAX_PATH], line[64];
    STARTUPINFOA startup = {.cb = sizeof startup};
    PROCESS_INFORMATION child;
    GetModuleFileNameA(NULL, program, sizeof program);
    snprintf(line, sizeof line, "game play %s", seconds);
    return CreateProcessA(program, line, NULL, NULL, FALSE, CREATE_BREAKAWAY_FROM_JOB, NULL, NULL, &startup, &child);
}

int main(int count, char **words) {
    if (count != 3) {
        return 7;
    }
    const char *mode = words[1];
    deadline = GetTickCount64() + (ULONGLONG)(atof(words[2]) * 1000);
    setvbuf(stdout, NULL, _IONBF, 0);
    if (strcmp(mode, "guarded") == 0) {
        deny_access();
    }
    printf("%lu\n", GetCurrentProcessId());
    if (strcmp(mode, "launch") == 0) {
        return launch(words[2]) ? 0 : (int)GetLastError();
    } else if (strcmp(mode, "churn") == 0) {
        churn();
    } else if (strcmp(mode, "plugins") == 0) {
        swap_plugins();
    } else {
        play();
    }
    return 0;
}

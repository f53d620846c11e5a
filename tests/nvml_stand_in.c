/* A stand-in for libnvidia-ml.so.1, so that tests run through the real pynvml binding.
 * Its readings come from files in the folder $NVML_STAND_IN, and say nothing of any real GPU.
 *
 *   count          the number of GPUs
 *   N.idle         "util mib": what others do on GPU N
 *   N.job, N.other "pid util mib linger_ms": counts while pid lives; its memory for linger_ms more
 *   no-util, no-memory, no-energy, no-pids, no-init: that call fails
 *   wakes          the utilisation is 100% for half a second after the first nvmlInit
 *   mixed          each GPU is another model, and as libcuda.so.1 this lists them in reverse
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, NO_DRIVER = 9 };
enum { MAX_CARDS = 9, MIG = 8, WATTS = 100 };
typedef unsigned long long u64;
typedef struct { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; } process;
typedef struct { unsigned util, count, pids[2]; u64 mib; } state;

static int handles[MAX_CARDS];
static double started, last_alive[MAX_CARDS][2];

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static int numbers(const char *name, int *v) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("NVML_STAND_IN"), name);
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    v[0] = v[1] = v[2] = v[3] = 0;
    int found = fscanf(file, "%d %d %d %d", v, v + 1, v + 2, v + 3);
    fclose(file);
    return found > 0 ? found : 1;
}

static int has(const char *name) { int v[4]; return numbers(name, v); }

static state read_gpu(int *handle) {
    int gpu = handle - handles, v[4];
    char name[32];
    state s = {0};
    snprintf(name, sizeof name, "%d.idle", gpu);
    if (numbers(name, v)) s.util = v[0], s.mib = v[1];
    for (int slot = 0; slot < 2; slot++) {
        snprintf(name, sizeof name, slot ? "%d.other" : "%d.job", gpu);
        if (numbers(name, v) < 4) continue;
        if (kill(v[0], 0) == 0) { /* signal 0 only asks whether the process exists */
            last_alive[gpu][slot] = now();
            s.util += v[1], s.mib += v[2], s.pids[s.count++] = v[0];
        } else if (now() - last_alive[gpu][slot] < v[3] / 1000.0) {
            s.mib += v[2];
        }
    }
    return s;
}

int nvmlInitWithFlags(unsigned flags) {
    if (!started) started = now();
    return has("no-init") ? NO_DRIVER : OK;
}

int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, "0.0"); return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { int v[4]; numbers("count", v); *count = v[0]; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **out) { *out = handles + index; return OK; }

int nvmlDeviceGetName(int *gpu, char *out, unsigned size) {
    snprintf(out, size, has("mixed") ? "Stand-in %d" : "Stand-in", (int)(gpu - handles));
    return OK;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, int **out) {
    *out = handles + MIG;
    return strcmp(uuid, "MIG-7777aaaa") ? NOT_FOUND : OK;
}

int nvmlDeviceGetUUID(int *gpu, char *out, unsigned size) {
    int n = gpu - handles;
    if (n == MIG) snprintf(out, size, "MIG-7777aaaa");
    else snprintf(out, size, "GPU-%d%d%d%daaaa", n, n, n, n);
    if (has("mixed")) strcat(out, "-0000-0000-0000-000000000000");
    return OK;
}

int nvmlDeviceGetUtilizationRates(int *gpu, unsigned *rates) {
    rates[0] = read_gpu(gpu).util, rates[1] = 1;
    if (has("wakes") && now() - started < 0.5) rates[0] = 100;
    return has("no-util") ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetMemoryInfo(int *gpu, u64 *memory) {
    memory[0] = 16ULL << 30, memory[2] = read_gpu(gpu).mib << 20, memory[1] = memory[0] - memory[2];
    return has("no-memory") ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetTotalEnergyConsumption(int *gpu, u64 *millijoules) {
    *millijoules = now() * 1000 * WATTS;
    return has("no-energy") ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(int *gpu, unsigned *count, process *out) {
    state s = read_gpu(gpu);
    unsigned room = *count;
    if (has("no-pids")) return NOT_SUPPORTED;
    *count = s.count;
    if (s.count > room) return TOO_SMALL;
    for (unsigned i = 0; i < s.count; i++) out[i] = (process){s.pids[i], 0, 0, 0};
    return OK;
}

int cuInit(unsigned flags) { return OK; }
int cuDeviceGetCount(unsigned *count) { return nvmlDeviceGetCount_v2(count); }

int cuDeviceGet(int *device, int ordinal) {
    unsigned count;
    cuDeviceGetCount(&count);
    *device = count - 1 - ordinal;
    return OK;
}

int cuDeviceGetUuid(unsigned char *out, int device) {
    memset(out, 0, 16);
    out[0] = out[1] = 0x11 * device, out[2] = out[3] = 0xaa;
    return OK;
}

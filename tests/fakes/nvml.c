/* A stand-in for libnvidia-ml.so.1 and libcuda.so.1. It reads `key value` lines from the file
 * `scenario` beside it; a key that ends in .N applies to card N. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { NOT_SUPPORTED = 3, NOT_FOUND = 6, MIG = 100 };
typedef unsigned long long u64;

static long long setting(const char *key, long card, long long otherwise) {
    Dl_info self;
    char path[4096], name[64], own[64];
    long long value;
    dladdr((void *)setting, &self);
    snprintf(path, sizeof path, "%.*s/scenario",
             (int)(strrchr(self.dli_fname, '/') - self.dli_fname), self.dli_fname);
    snprintf(own, sizeof own, "%s.%ld", key, card);
    FILE *file = fopen(path, "r");
    while (file && fscanf(file, "%63s %lld", name, &value) == 2)
        if (!strcmp(name, key) || !strcmp(name, own)) otherwise = value;
    if (file) fclose(file);
    return otherwise;
}

/* A handle is the card's index plus 1, or MIG plus the instance's. */
#define OF(key, otherwise) setting(key, handle - 1, otherwise)

int nvmlInitWithFlags(unsigned flags) {
    while (setting("hang", 0, 0)) pause();
    if (setting("crash", 0, 0)) raise(SIGSEGV);
    return setting("init_error", 0, 0);
}
int nvmlDeviceGetCount_v2(unsigned *count) { *count = setting("count", 0, 2); return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strcpy(text, "570.86.15"); return 0; }
int nvmlSystemGetCudaDriverVersion(int *version) { *version = setting("cuda", 0, 12080); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) {
    *handle = index + 1;
    return setting("open_error", index, 0);
}
int nvmlDeviceGetPciInfo_v3(long handle, unsigned *info) {
    info[5] = 0x40 + handle - 1; /* the bus, after 16 bytes of text and the domain */
    return 0;
}
int nvmlDeviceGetUUID(long handle, char *text, unsigned size) {
    /* The UUIDs that HTCondor's simulated GPUs have. */
    long card = handle % MIG - 1;
    sprintf(text, "%s-%lx%lx223334-4445-5667-899a-abbccddeeff0", handle > MIG ? "MIG" : "GPU",
            (10 + card) % 16, card);
    return 0;
}
int nvmlDeviceGetName(long handle, char *text, unsigned size) {
    strcpy(text, OF("garbage", 0) ? "\xff\xfe" : OF("major", 8) == 8 ? "NVIDIA A100" : "Tesla V100");
    return 0;
}
int nvmlDeviceGetCudaComputeCapability(long handle, int *major, int *minor) {
    *major = OF("garbage", 0) ? -559038737 : OF("major", 8);
    *minor = 0;
    return 0;
}
int nvmlDeviceGetMemoryInfo(long handle, u64 *memory) {
    memory[0] = OF("garbage", 0) ? ~0ULL : (handle > MIG ? 5120ULL : OF("memory_mb", 40960)) << 20;
    memory[2] = 1 << 20;
    return OF("memory_error", 0);
}
int nvmlDeviceGetTemperature(long handle, int sensor, unsigned *degrees) {
    *degrees = 41;
    return OF("temperature_error", 0);
}
int nvmlDeviceGetTotalEccErrors(long handle, int uncorrected, int aggregate, u64 *count) {
    *count = aggregate ? OF("lifetime", 99) : uncorrected ? OF("uncorrected", 0) : 7;
    return OF("ecc_error", 0);
}
int nvmlDeviceGetRemappedRows(long handle, unsigned *a, unsigned *b, unsigned *pending, unsigned *failed) {
    *pending = OF("remap_pending", 0);
    *failed = OF("remap_failed", 0);
    return 0;
}
int nvmlDeviceGetMigMode(long handle, unsigned *current, unsigned *pending) {
    *current = 1;
    return OF("mig", -1) < 0 ? NOT_SUPPORTED : 0;
}
int nvmlDeviceGetMaxMigDeviceCount(long handle, unsigned *count) { *count = 7; return 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(long handle, unsigned index, long *instance) {
    *instance = MIG + index + 1;
    return index > 0 && index <= OF("mig", 0) ? 0 : NOT_FOUND; /* the first slot is empty */
}
int nvmlDeviceGetPersistenceMode(long handle, int *mode) { *mode = OF("persistence", 1); return 0; }
int nvmlDeviceGetComputeMode(long handle, int *mode) { *mode = OF("compute_mode", 0); return 0; }
int nvmlDeviceGetFieldValues(long handle, int count, unsigned *field) {
    field[7] = OF("recovery", -1) < 0 ? NOT_SUPPORTED : 0; /* after two ids, two times and a type */
    field[8] = OF("recovery", 0);
    return 0;
}
int nvmlDeviceGetVirtualizationMode(long handle, int *mode) {
    *mode = OF("licence", -1) < 0 ? 0 : 2;
    return 0;
}
int nvmlDeviceGetGridLicensableFeatures_v4(long handle, unsigned *answer) {
    answer[0] = answer[1] = 1;    /* licensing applies, and there is one feature */
    answer[3] = OF("licence", 0); /* its state, after its code */
    return 0;
}
int cuInit(unsigned flags) { return setting("cuda_error", 0, 0); }

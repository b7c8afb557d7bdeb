// Stands in for libvulkan.so.1: it passes every call to the real loader, but for the faults that its macros ask for.
//   FAIL_SUBMIT   the result of the first submit with timestamps, unless the file "failed" exists; it makes that file
//   TICKS         what each timestamp becomes, as an expression in `tick`
//   MEMORY_BYTES  how much memory there is
//   STRAY_LOOKUP  a new device is asked for an instance's function, as Debian 12's loader does with NVIDIA's driver
#include <dlfcn.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef void *handle;
static int (*realSubmit)(handle, uint32_t, const void *, handle);
static int (*realResults)(handle, handle, uint32_t, uint32_t, size_t, uint64_t *, uint64_t, uint32_t);
static int (*realAllocate)(handle, const uint64_t *, const void *, handle *);
static void (*realFree)(handle, handle, const void *);
static void (*realTimestamp)(handle, uint32_t, handle, uint32_t);

#ifdef FAIL_SUBMIT
static int timed;

static void timestamp(handle commands, uint32_t stage, handle pool, uint32_t index) {
    timed = 1;
    realTimestamp(commands, stage, pool, index);
}

static int submit(handle queue, uint32_t count, const void *submits, handle fence) {
    if (timed && open("failed", O_CREAT | O_EXCL, 0600) >= 0) return FAIL_SUBMIT;
    return realSubmit(queue, count, submits, fence);
}
#endif

#ifdef TICKS
static int results(handle device, handle pool, uint32_t first, uint32_t count, size_t bytes, uint64_t *ticks,
                   uint64_t stride, uint32_t flags) {
    const int result = realResults(device, pool, first, count, bytes, ticks, stride, flags);
    for (uint32_t i = 0; i < count; i++) {
        const uint64_t tick = ticks[i];
        ticks[i] = TICKS;
    }
    return result;
}
#endif

#ifdef MEMORY_BYTES
enum { OUT_OF_DEVICE_MEMORY = -2, MOST_ALLOCATIONS = 4096 };
static handle owners[MOST_ALLOCATIONS];
static uint64_t sizes[MOST_ALLOCATIONS], used, allocations;

static int allocate(handle device, const uint64_t *info, const void *allocator, handle *memory) {
    const uint64_t bytes = info[2]; // VkMemoryAllocateInfo's allocationSize
    if (used + bytes > MEMORY_BYTES || allocations == MOST_ALLOCATIONS) return OUT_OF_DEVICE_MEMORY;
    const int result = realAllocate(device, info, allocator, memory);
    owners[allocations] = *memory;
    used += sizes[allocations++] = bytes;
    return result;
}

static void release(handle device, handle memory, const void *allocator) {
    for (uint64_t i = 0; i < allocations; i++)
        if (memory && owners[i] == memory) used -= sizes[i], owners[i] = NULL;
    realFree(device, memory, allocator);
}
#endif

#ifdef STRAY_LOOKUP
static int (*realCreate)(handle, const void *, const void *, handle *);
static void *(*lookUp)(handle, const char *);

static int create(handle physical, const void *info, const void *allocator, handle *device) {
    const int result = realCreate(physical, info, allocator, device);
    lookUp(*device, "vkGetPhysicalDeviceVideoEncodeQualityLevelPropertiesKHR");
    return result;
}
#endif

#define WRAP(function, real, ours) \
    if (found && !strcmp(name, function)) return real = found, (void *)ours

void *vkGetInstanceProcAddr(handle instance, const char *name) {
    void *(*find)(handle, const char *) = dlsym(dlopen(REAL_LOADER, RTLD_NOW | RTLD_DEEPBIND), "vkGetInstanceProcAddr");
    void *found = find(instance, name);
#ifdef FAIL_SUBMIT
    WRAP("vkCmdWriteTimestamp", realTimestamp, timestamp);
    WRAP("vkQueueSubmit", realSubmit, submit);
#endif
#ifdef TICKS
    WRAP("vkGetQueryPoolResults", realResults, results);
#endif
#ifdef MEMORY_BYTES
    WRAP("vkAllocateMemory", realAllocate, allocate);
    WRAP("vkFreeMemory", realFree, release);
#endif
#ifdef STRAY_LOOKUP
    if (instance) lookUp = find(instance, "vkGetDeviceProcAddr");
    WRAP("vkCreateDevice", realCreate, create);
#endif
    return found;
}

// The instructions and the system call that Python needs to learn what the CPU may run.
#include "objects.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

void gl_cpuid(uint32_t leaf, uint32_t subleaf, uint32_t *r) {
    if (!__get_cpuid_count(leaf, subleaf, &r[0], &r[1], &r[2], &r[3])) std::fill_n(r, 4, 0);
}

uint64_t gl_enabled_cpu_state() {
    uint32_t r[4], low, high;
    gl_cpuid(1, 0, r);
    if (!(r[2] & bit_OSXSAVE)) return 0; // without it, xgetbv is itself an illegal instruction
    asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return uint64_t(high) << 32 | low;
}

int gl_request_amx() {
    constexpr int REQUEST_PERMISSION = 0x1023, TILE_DATA = 18; // Linux: ARCH_REQ_XCOMP_PERM
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#else
void gl_cpuid(uint32_t, uint32_t, uint32_t *registers) { std::fill_n(registers, 4, 0); }
uint64_t gl_enabled_cpu_state() { return 0; }
int gl_request_amx() { return 0; }
#endif

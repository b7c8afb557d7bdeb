// Runs a rung on cases from standard input, with every buffer ending at a page that may not be touched.
// A case is threads, output, scratch index, scratch bytes and buffer count, then the problem and each
// buffer as a size and its bytes. The output buffer goes to standard output.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int run(const void *problem, void *const *buffers, int threads);

static void *read_guarded(int64_t *size) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    if (fread(size, sizeof *size, 1, stdin) != 1) exit(3);
    const int64_t room = (*size + page - 1) / page * page;
    char *start = mmap(NULL, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || (room && mprotect(start + page, room, PROT_READ | PROT_WRITE))) exit(4);
    char *data = start + page + room - *size;
    if (fread(data, 1, *size, stdin) != (size_t)*size) exit(3);
    return data;
}

int main(void) {
    struct {
        int64_t threads, output, scratch, scratch_bytes, count;
    } head;
    while (fread(&head, sizeof head, 1, stdin) == 1) {
        int64_t sizes[8], unused;
        void *buffers[8] = {0}, *problem = read_guarded(&unused);
        for (int i = 0; i < head.count; i++) buffers[i] = read_guarded(&sizes[i]);
        if (posix_memalign(&buffers[head.scratch], 64, head.scratch_bytes)) return 4;
        if (run(problem, buffers, head.threads)) return 5;
        free(buffers[head.scratch]);
        fwrite(buffers[head.output], 1, sizes[head.output], stdout);
    }
    return 0;
}

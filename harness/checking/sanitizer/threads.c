// The few OpenMP calls that GCC makes for parallel loops, on plain pthreads. ThreadSanitizer cannot see the barriers
// inside libgomp, and would take every use of them for a race. Dynamic chunks are dealt out in turn, so that
// neighbouring ones always go to different threads.
#include <pthread.h>
#include <stdbool.h>

enum { MOST_THREADS = 4 };

struct loop {
    long next, end, chunk; // `chunk` has the sign of the loop's step
};
struct team {
    void (*body)(void *);
    void *data;
    struct loop loop;
    pthread_barrier_t barrier;
    int size;
};
struct member {
    struct team *team;
    int number;
};

static _Thread_local struct member me;
static _Thread_local struct loop mine;
static pthread_mutex_t critical = PTHREAD_MUTEX_INITIALIZER;

int omp_get_thread_num(void) { return me.number; }
int omp_get_num_threads(void) { return me.team ? me.team->size : 1; }
int omp_get_max_threads(void) { return MOST_THREADS; }

static void begin(struct loop loop) {
    mine = loop;
    mine.next += me.number * loop.chunk;
}

static void *take_part(void *member) {
    me = *(struct member *)member;
    begin(me.team->loop);
    me.team->body(me.team->data);
    return 0;
}

static void run_team(void (*body)(void *), void *data, unsigned size, struct loop loop) {
    struct team team = {body, data, loop, .size = me.team ? 1 : size && size < MOST_THREADS ? size : MOST_THREADS};
    struct member members[MOST_THREADS];
    pthread_t threads[MOST_THREADS];
    pthread_barrier_init(&team.barrier, 0, team.size);
    for (int i = 0; i < team.size; i++) members[i] = (struct member){&team, i};
    for (int i = 0; i < team.size; i++) pthread_create(&threads[i], 0, take_part, &members[i]);
    for (int i = 0; i < team.size; i++) pthread_join(threads[i], 0);
}

void GOMP_parallel(void (*body)(void *), void *data, unsigned size, unsigned flags) {
    run_team(body, data, size, (struct loop){0});
}

void GOMP_parallel_loop_nonmonotonic_dynamic(void (*body)(void *), void *data, unsigned size, long start, long end,
                                             long step, long chunk, unsigned flags) {
    run_team(body, data, size, (struct loop){start, end, step * chunk});
}

bool GOMP_loop_nonmonotonic_dynamic_next(long *first, long *end) {
    const long sign = mine.chunk > 0 ? 1 : -1, left = sign * (mine.end - mine.next);
    *first = mine.next;
    *end = left < sign * mine.chunk ? mine.end : mine.next + mine.chunk;
    mine.next += omp_get_num_threads() * mine.chunk;
    return left > 0;
}

bool GOMP_loop_nonmonotonic_dynamic_start(long start, long end, long step, long chunk, long *first, long *last) {
    begin((struct loop){start, end, step * chunk});
    return GOMP_loop_nonmonotonic_dynamic_next(first, last);
}

void GOMP_barrier(void) {
    if (me.team) pthread_barrier_wait(&me.team->barrier);
}

void GOMP_loop_end(void) { GOMP_barrier(); }
void GOMP_loop_end_nowait(void) {}
bool GOMP_single_start(void) { return me.number == 0; }
void GOMP_critical_start(void) { pthread_mutex_lock(&critical); }
void GOMP_critical_end(void) { pthread_mutex_unlock(&critical); }
void GOMP_atomic_start(void) { GOMP_critical_start(); }
void GOMP_atomic_end(void) { GOMP_critical_end(); }

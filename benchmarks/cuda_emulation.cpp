// Emulates the parts of CUDA that a generated kernel uses. Each CUDA thread is a coroutine, which
// runs until it has to wait. Their order alternates, so that a missing barrier changes the result.

#undef _FORTIFY_SOURCE  // which forbids a jump to another stack
#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include <vector>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(thread_count)
#define __shared__ static
#define __int_as_float(bits) __builtin_bit_cast(float, bits)
#define __threadfence()
#define __ldcg(pointer) (*(pointer))
#define __stcg(pointer, value) (*(pointer) = (value))

struct { int x; } gridDim, blockDim, blockIdx, threadIdx;

struct Thread {
    ucontext_t context;  // only starts the coroutine, since each switch would be a system call
    jmp_buf position;
    std::vector<char> stack = std::vector<char>(1 << 18);
    bool is_finished;
};

struct Barrier {
    int generation, arrival_count;
    bool condition, result;
};

static jmp_buf scheduler;
static Thread* current_thread;
static Barrier* current_barrier;

static void yield_thread() {
    if (!_setjmp(current_thread->position)) _longjmp(scheduler, 1);
}

__attribute__((noinline)) static void resume_thread(bool is_first_round) {
    if (_setjmp(scheduler)) return;
    if (is_first_round) setcontext(&current_thread->context);
    _longjmp(current_thread->position, 1);
}

static bool __syncthreads_or(bool condition) {
    Barrier& barrier = *current_barrier;
    const int generation = barrier.generation;
    barrier.condition |= condition;
    if (++barrier.arrival_count == blockDim.x) barrier = {generation + 1, 0, false, barrier.condition};
    do yield_thread(); while (barrier.generation == generation);
    return barrier.result;
}

static void __syncthreads() { __syncthreads_or(false); }

static unsigned atomicAdd(unsigned* word, unsigned value) {
    yield_thread();
    return (*word += value) - value;
}

KERNEL_SOURCE

static void** arguments;

static void run_thread() {
    visattn::run_batch((long long*)arguments[0], (double*)arguments[1], (float*)arguments[2],
                       (float*)arguments[3], (float*)arguments[4]);
    current_thread->is_finished = true;
    yield_thread();
}

// Runs one request after another, each with all of its blocks.
extern "C" void launch(int request_count, int block_count, int thread_count, void* integers,
                       void* constants, void* inputs, void* arena, void* results) {
    void* pointers[] = {integers, constants, inputs, arena, results};
    arguments = pointers, gridDim.x = request_count * block_count, blockDim.x = thread_count;
    std::vector<Thread> threads(block_count * thread_count);
    for (int request = 0; request < request_count; request++) {
        std::vector<Barrier> barriers(block_count);
        for (Thread& thread : threads) {
            getcontext(&thread.context);
            thread.context.uc_stack = {thread.stack.data(), 0, thread.stack.size()};
            thread.is_finished = false;
            makecontext(&thread.context, run_thread, 0);
        }
        for (int round = 0, running_count = 1; running_count; round++) {
            running_count = 0;
            for (int position = 0; position < threads.size(); position++) {
                const int index = round % 3 ? position : threads.size() - 1 - position;
                if (threads[index].is_finished) continue;
                running_count++, current_thread = &threads[index];
                current_barrier = &barriers[index / thread_count];
                blockIdx.x = request * block_count + index / thread_count, threadIdx.x = index % thread_count;
                resume_thread(round == 0);
            }
        }
    }
}

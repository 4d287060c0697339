// How the blocks of threads that share one request find their memory and wait for each other.
// NVRTC has no standard headers.

typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#undef INFINITY
#define INFINITY __int_as_float(0x7F800000)

struct Context {
    const float* inputs;
    float* arena;
    float* shared_end;
    float* results;
    int worker, worker_count, block_count;
    uint32_t* barrier_words;
    mutable uint32_t word_index, word_before, other_word;  // the words' values after their last use
};

// Negative offsets are in shared memory if the request has one block, and otherwise precede `arena`.
DEVICE float* get_generic_pointer(const Context& context, int64_t offset) {
    return (offset < 0 ? context.shared_end : context.arena) + offset;
}

// Keeps a pointer to global memory in registers. Otherwise each access would add up its parts again.
template <class T> DEVICE T* pin_global_pointer(T* pointer) {
#ifdef __CUDA_ARCH__
    asm("" : "+l"(pointer));
    __builtin_assume(__isGlobal(pointer));
#endif
    return pointer;
}

// A barrier for all workers, which returns whether any of them passed a true `condition`.
// Between blocks, barriers use two words in turn. The low half of a word counts the arrivals, and
// the high half the true conditions.
DEVICE bool is_true_for_any_worker(const Context& context, bool condition) {
    condition = __syncthreads_or(condition);
    if (context.block_count == 1) return condition;
    if (threadIdx.x == 0) {
        uint32_t* const word = context.barrier_words + context.word_index;
        uint32_t value = 1 | uint32_t(condition) << 16;
        __threadfence();
        value += atomicAdd(word, value);
        while (((value - context.word_before) & 0xFFFF) != context.block_count) value = atomicAdd(word, 0u);
        __threadfence();
        condition = (value - context.word_before) >> 16;
        context.word_index ^= 1, context.word_before = context.other_word, context.other_word = value;
    }
    return __syncthreads_or(condition);
}

DEVICE void wait_at_barrier(const Context& context) {
    if (context.block_count == 1) __syncthreads();
    else is_true_for_any_worker(context, false);
}

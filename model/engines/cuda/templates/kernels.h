// The runtime of a generated program. Arrays are stored as [plane][pixel].
// No result depends on the number of workers.

// An array's offset in the inputs or results, which is -1 if there is none, and its BufferView.
struct Descriptor {
    int64_t reference, plane_count, pixel_count, offset, plane_stride, tile_stride, ring_stride;
    int64_t sample_interval;  // of recordings only
};

#define PARALLEL_FOR(index, count) \
    for (int index = context.worker; index < (count); index += context.worker_count)

template <class T> DEVICE T* offset_pointer(T* pointer, int64_t offset) { return pointer + offset; }
template <class T> DEVICE T larger(T a, T b) { return a > b ? a : b; }
template <class T> DEVICE T smaller(T a, T b) { return a < b ? a : b; }
template <class T> DEVICE T add(T a, T b) { return a + b; }
DEVICE double* as_doubles(const float* words) { return (double*)words; }
DEVICE int max(int a, int b) { return larger(a, b); }
DEVICE int min(int a, int b) { return smaller(a, b); }

template <class T> DEVICE T mod(T a, T b) {  // with the sign of b, as in Python
    const T remainder = fmod(a, b);
    return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

template <class To, class From> DEVICE To bit_cast(From from) {
    To to;
    memcpy(&to, &from, sizeof(to));
    return to;
}

DEVICE float exponent(float value) { return (bit_cast<int32_t>(value) >> 23) - 127; }

DEVICE float mantissa(float value) {
    return bit_cast<float>((bit_cast<int32_t>(value) & 0x7FFFFF) | 127 << 23);
}

// The same hashes as in the numba engine, so that a seed gives the same numbers on both.
DEVICE uint64_t mix_key(uint64_t key, uint64_t component) {
    key = (key ^ component << 32) + 0x9E3779B97F4A7C15ull;
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9ull;
    key = (key ^ key >> 27) * 0x94D049BB133111EBull;
    return key ^ key >> 31;
}

DEVICE uint64_t make_rng_key(uint64_t seed, uint64_t step, uint64_t stream) {
    return mix_key(mix_key(seed, step), stream);
}

DEVICE float draw_uniform(uint64_t key, uint32_t bits) {
    UNROLL for (int half = 0; half < 2; half++) {
        bits = (bits ^ uint32_t(key >> 32 * half)) * 0x21F0AAADu;
        bits = (bits ^ bits >> 15) * 0x735A2D97u;
        bits ^= bits >> 15;
    }
    return float(bits >> 8 | 1) * (1.0f / (1 << 24));
}

// Pools the middle axis of an array that is shaped (outer, count, inner).
template <bool IS_MAX, class T>
DEVICE void pool(const Context& context, const T* source, T* output, int outer, int count, int inner) {
    PARALLEL_FOR(cell, outer * inner) {
        const T* first = source + cell / inner * count * inner + cell % inner;
        T total = first[0];
        for (int index = 1; index < count; index++) {
            total = IS_MAX ? larger(total, first[index * inner]) : total + first[index * inner];
        }
        output[cell] = total;
    }
}

// Blurs along an axis of `length` cells, which lie `stride` apart. Taps run from the centre outwards.
template <class T>
DEVICE void blur(const Context& context, const T* source, T* output, int cell_count, int length,
                 int stride, int radius, const T* taps) {
    PARALLEL_FOR(cell, cell_count) {
        const int position = cell / stride % length;
        T total = taps[0] * source[cell];
        for (int shift = 1; shift <= radius; shift++) {
            const T before = position >= shift ? source[cell - shift * stride] : 0;
            const T after = position + shift < length ? source[cell + shift * stride] : 0;
            total = fma(taps[shift], before + after, total);
        }
        output[cell] = total;
    }
}

// Multiplies the planes by a matrix in compressed sparse row form, whose indices are int32.
template <class T>
DEVICE void mix_features(const Context& context, const T* source, T* output, int plane_count,
                         int pixel_count, const float* row_starts, const float* source_planes,
                         const T* weights) {
    PARALLEL_FOR(cell, plane_count * pixel_count) {
        const int plane = cell / pixel_count, stop = bit_cast<int32_t>(row_starts[plane + 1]);
        T total = 0;
        for (int entry = bit_cast<int32_t>(row_starts[plane]); entry < stop; entry++) {
            total += weights[entry] * source[bit_cast<int32_t>(source_planes[entry]) * pixel_count + cell % pixel_count];
        }
        output[cell] = total;
    }
}

DEVICE float* get_output_pointer(const Context& context, int64_t reference) { return context.results + reference; }

#define OPEN_DESCRIPTOR \
    const Descriptor& descriptor = *reinterpret_cast<const Descriptor*>(integers); \
    float* const view = get_generic_pointer(context, descriptor.offset) + ring_index * descriptor.ring_stride; \
    const int cell_count = descriptor.plane_count * descriptor.pixel_count

DEVICE void load_array(const Context& context, const int64_t* integers, int ring_index) {
    OPEN_DESCRIPTOR;
    if (descriptor.reference >= 0) PARALLEL_FOR(cell, cell_count) view[cell] = context.inputs[descriptor.reference + cell];
}

DEVICE void store_array(const Context& context, const int64_t* integers, int ring_index, float* non_finite_flag) {
    OPEN_DESCRIPTOR;
    bool is_non_finite = false;
    PARALLEL_FOR(cell, cell_count) {
        is_non_finite |= !isfinite(view[cell]);
        if (descriptor.reference >= 0) context.results[descriptor.reference + cell] = view[cell];
    }
    if (is_true_for_any_worker(context, is_non_finite) && context.worker == 0) *non_finite_flag = 1;
}

DEVICE void record_sample(const Context& context, const int64_t* integers, int ring_index, int step) {
    OPEN_DESCRIPTOR;
    const int interval = descriptor.sample_interval;
    float* const sample = context.results + descriptor.reference + int64_t(step / interval) * cell_count;
    if (step % interval == 0) PARALLEL_FOR(cell, cell_count) sample[cell] = view[cell];
}

DEVICE void record_double_sample(const Context& context, const int64_t* integers, int ring_index, int step) {
    OPEN_DESCRIPTOR;  // its cell_count is in words
    const int interval = descriptor.sample_interval;
    float* const sample = context.results + descriptor.reference + int64_t(step / interval) * (cell_count / 2);
    if (step % interval == 0) PARALLEL_FOR(cell, cell_count / 2) sample[cell] = as_doubles(view)[cell];
}

DEVICE void record_spikes(const Context& context, const int64_t* integers, int ring_index, int step) {
    OPEN_DESCRIPTOR;
    const int word_count = (cell_count + 31) / 32;
    PARALLEL_FOR(word, word_count) {
        uint32_t bits = 0;
        for (int bit = 0; bit < min(32, cell_count - 32 * word); bit++) {
            bits |= uint32_t(view[32 * word + bit] != 0) << bit;
        }
        memcpy(context.results + descriptor.reference + int64_t(step) * word_count + word, &bits, sizeof(bits));
    }
}

// The operators that the model is written against. `cpu/` and `cuda/` each fill the table.
//
// Calls are queued and run in order; only `wait` blocks. An operator returns nothing: the device
// keeps its first failure, skips the calls after it, and `wait` reports it. The same calls on the
// same inputs give the same bits. Buffers are device memory unless a comment says otherwise, and
// an output overlaps no other buffer unless a comment allows it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "kernels/fp8.h"
#include "kernels/rows.h"

enum {
    PM_STATES = 16,
    PM_CONV_TAPS = 4,
    PM_CONV_HISTORY = PM_CONV_TAPS - 1,
    PM_WIDTH_UNIT = 32,       // a model's width is a multiple of this
    PM_PARAMETER_BLOCK = 128, // tensors start at multiples of this in the flat buffers
    PM_NO_TARGET = -1,
    PM_MOST_PRODUCTS = 4,     // in one pm_products
    PM_HEAD_UNIT = 16,        // an SSD head's size is a multiple of this
    PM_SSD_FEWER_STATES = 64, // an SSD has one of these two numbers of states
    PM_SSD_MORE_STATES = 128,
    PM_SMALL_HEAD = 64, // attention's heads have one of these two sizes
    PM_LARGE_HEAD = 128,
    PM_NORM_PARTS = 3, // see pm_part_norm
};

typedef struct pm_device pm_device;

// fp32 values in two arrays, so that products need no second copy of the weights. Only a NaN's
// payload is lost.
typedef struct {
    void *rounded; // the nearest activations; a tie goes away from zero
    int16_t *rest; // the low halves of the fp32 bits; NULL for zeros, and with fp32 activations
} pm_halves;

// Takes `runs` of `count` values, each `stride` after the one before, and puts them end to end.
// One run needs no stride.
typedef struct {
    float *to;
    pm_halves from;
    int64_t count, runs, stride;
} pm_join;

// A micro-batch, in host memory. Nothing crosses from one segment into another.
typedef struct {
    int64_t tokens, segments;
    const int32_t *offsets; // [segments + 1], rising strictly from 0 to `tokens`
    const int32_t *ids;     // [tokens]; NULL, as are the targets, if no embedding or loss will run
    const int32_t *targets; // [tokens], PM_NO_TARGET for none
} pm_batch;

// Head h takes its B and C from group h / (heads / groups).
typedef struct {
    int64_t heads, head_size, states, groups;
} pm_ssd_shape;

// The largest micro-batch that a device will be given. It may hold any number of segments.
typedef struct {
    int64_t tokens, width;
    int64_t channels; // of any convolution, scan or gated norm
    pm_ssd_shape ssd; // that of every SSD; zeros if there is none
    int64_t attention_heads;
} pm_limits;

// out[m, n] = a[m, k] b[k, n], summed in fp32. A transposed operand is stored the other way round.
typedef struct {
    const char *name; // a string literal, for profiles
    int64_t m, n, k;
    pm_rows a, b, out;
    bool transpose_a, transpose_b;
    bool fp32_out;   // `out` is fp32 on every device
    bool accumulate; // add to `out`
    float scale;     // multiplies the product; left out, it is 1. A fused product has none.
    // With `b_scale`, both operands are FP8, `b` is transposed, and there is no `scale`. Then
    // either `a` has a scale for each row, or it is transposed and has none, `b` is E5M2 and `out`
    // is fp32. The rest of the last 16 bytes of each row of `out` is scratch.
    const float *a_scales, *b_scale;
} pm_matmul;

static inline float pm_scale_of(const pm_matmul *op) {
    return op->scale != 0 ? op->scale : 1;
}

// Products that a device may run at the same time as the operator that carries them. None of these
// writes what another reads or writes. There may be none.
typedef struct {
    const char *name; // a string literal, for profiles: of the products and the operator together
    const pm_matmul *each;
    int count;
} pm_products;

// residual[t] = scale table[ids[t]]
typedef struct {
    int64_t width;
    pm_halves table; // [vocabulary, width]
    float *residual; // [tokens, width]
    float scale;
} pm_embedding;

// table[ids[t] - first_id] += scale residual[t], for the ids from `first_id` on
typedef struct {
    int64_t width;
    float *table;
    const float *residual;
    int64_t first_id;
    float scale;
} pm_embedding_gradients;

// normed = residual / rms(residual) * weight. Where the sum of squares overflows it is NaN, not 0,
// so that a model that has diverged gives no finite loss.
//
// Backward needs no copy of the residual: it divides `normed` by the weight. For that, both
// directions read a weight smaller in size than PM_NORM_WEIGHT_FLOOR as that floor.
#define PM_NORM_WEIGHT_FLOOR 1e-18f
typedef struct {
    int64_t width;
    float epsilon;
    const float *weight;   // [width]
    const float *residual; // [tokens, width]; forward only
    void *normed;          // [tokens, width] activations
    float *inverse_rms;    // [tokens]
    pm_fp8_rows fp8;       // of `normed`; forward only
} pm_norm;

typedef struct {
    const void *normed;  // [tokens, width] activations
    float *residual;     // [tokens, width]; the norm's share is added to it
    bool fresh_residual; // `residual` holds nothing yet, as at the model's last norm
    void *narrowed;      // the new `residual` again, as activations; may be `normed`, or NULL
    float *weight;
    bool accumulate; // add to `weight`
    pm_products beside;
    pm_fp8_rows fp8; // of `narrowed`
} pm_norm_gradients;

// A document that is longer than a micro-batch passes through these. They are fp32, and NULL
// stands for zeros going in and for "not wanted" coming out. In a gradients struct the flow is
// reversed: `out` is read and `in` is written.
typedef struct {
    float *in;  // before the first segment
    float *out; // after the last segment
} pm_carry;

// A rank that holds a part of a spread document first finds what its part hands on: a summary.
// That writes only `state.out` going forward, and only `state.in` of the gradients going back.
typedef enum { PM_FULL, PM_SUMMARY } pm_operator_mode;

// u[t] = silu(bias + sum_k weight[k] x[t - 3 + k]); taps before a document's start are 0.
typedef struct {
    int64_t channels;
    const float *weight, *bias; // [channels, 4], [channels]
    pm_rows x, u;               // backward does not read `u`
    pm_carry state;             // [3, channels]: the last three x, oldest first
    // Optional, in forward: a product that then takes `u` as its `a`. A device may fuse it.
    const pm_matmul *product;
    pm_operator_mode mode; // of forward
} pm_conv;

typedef struct {
    pm_rows u, x;
    // Optional: a product that accumulates into `u` first. A device may fuse it, and then leaves
    // `u` as it was.
    const pm_matmul *u_product;
    float *weight, *bias;
    bool accumulate; // add to `weight` and `bias`
    pm_carry state;
    pm_operator_mode mode;
} pm_conv_gradients;

// dt = softplus(delta + bias). The scan's backward pass also goes back through this.
typedef struct {
    int64_t channels;
    const float *bias; // [channels]
    pm_rows delta, dt; // may be the same
    // Optional: a product that writes `delta` first. A device that fuses it writes only `dt`.
    const pm_matmul *product;
} pm_softplus;

// h = exp(-dt exp(a_log)) h + dt u B;  out = (C.h + skip u) silu(gate).
// A summary, in either direction, takes a batch of one segment and needs no `saved`.
typedef struct {
    int64_t channels;
    const float *a_log; // [channels, 16]
    const float *skip;  // [channels]
    pm_rows u, dt, gate;
    pm_rows bc;     // 32 columns: B, then C
    pm_rows out;    // backward writes it again, so that no layer keeps it
    void *saved;    // `scan_saved_bytes` from forward for backward; NULL if none follows
    pm_carry state; // [channels, 16]
    float *decay;   // [channels, 16] or NULL: state.out = decay state.in + what the batch adds
    pm_operator_mode mode; // of forward; a summary writes `decay` too
} pm_scan;

typedef struct {
    pm_rows out;                // read
    pm_rows u, delta, gate, bc; // `delta` and `dt_bias` are those of the softplus
    float *a_log, *skip, *dt_bias;
    bool accumulate; // add to those three
    pm_carry state;
    pm_operator_mode mode;
    bool out_is_kept; // the scan's `out` need not be written again
} pm_scan_gradients;

// Mamba-2's scan, the state space dual. Each head has a state S of [head_size, states]:
//   step = clamp(softplus(dt + dt_bias), least_step, most_step)
//   S = exp(-step exp(a_log)) S + step x B';  y = S C + skip x
// A summary, in either direction, takes a batch of one segment and needs no `saved`.
typedef struct {
    pm_ssd_shape shape;
    const float *a_log, *skip, *dt_bias; // [heads]
    float least_step, most_step;         // 0 and INFINITY for no clamp
    pm_rows x;                           // heads x head_size columns
    pm_rows bc;     // 2 x groups x states columns: every group's B, then every group's C
    pm_rows dt;     // `heads` columns, at any alignment
    pm_rows y;      // backward neither reads nor writes it
    void *saved;    // `ssd_saved_bytes` from forward for backward; NULL if none follows
    pm_carry state; // [heads, head_size, states]
    // Like a state, or NULL. Only summaries write it, in both directions: what leaves the batch is
    // `decay` times what enters it, plus what the batch adds.
    float *decay;
    pm_operator_mode mode; // of forward
} pm_ssd;

typedef struct {
    pm_rows y; // read
    pm_rows x, bc;
    pm_rows dt; // may be the SSD's `dt`
    float *a_log, *skip, *dt_bias;
    bool accumulate; // add to those three
    pm_carry state;
    pm_operator_mode mode;
} pm_ssd_gradients;

// out = g / rms(g) * weight for g = in silu(gate), within each group of channels.
//
// As in pm_norm, backward divides `out` and needs no copy of `in`. So the weight and silu(gate) are
// both kept from falling below PM_NORM_WEIGHT_FLOOR in size, and an overflow gives NaN.
typedef struct {
    int64_t channels, groups; // a group has a multiple of 8 channels
    float epsilon;
    const float *weight; // [channels]
    pm_rows in;          // forward only
    pm_rows gate;
    pm_rows out;        // may be `in`; backward reads it
    float *inverse_rms; // [tokens, groups]
    pm_fp8_rows fp8;    // of `out`; forward only
} pm_gated_norm;

typedef struct {
    pm_rows out;  // read
    pm_rows in;   // may be `out` of this struct
    pm_rows gate; // may be the norm's `gate`
    float *weight;
    bool accumulate; // add to `weight`
} pm_gated_norm_gradients;

// Divides each part of a thin row by its own rms, in place and with no weight: FalconMamba's norms
// of dt, B and C. Backward likewise turns the gradient of the result into that of the input.
typedef struct {
    int64_t widths[PM_NORM_PARTS]; // the parts lie side by side
    float epsilon;
    pm_rows rows;       // at any alignment, as is their gradient; backward reads what forward left
    float *inverse_rms; // [tokens, PM_NORM_PARTS]
} pm_part_norm;

typedef enum {
    PM_SWIGLU,       // out = silu(gate) up; `in` has 2 `channels` columns: the gate, then up
    PM_RELU_SQUARED, // out = max(in, 0)^2
} pm_activation_kind;

// What stands between an MLP's two products.
typedef struct {
    pm_activation_kind kind;
    int64_t channels; // a multiple of 8
    pm_rows in;
    pm_rows out;     // backward writes it again, so that no layer keeps it
    int64_t tokens;  // rows: those of the batch, or of a part of it
    pm_fp8_rows fp8; // of `out`; forward only
} pm_activation;

typedef struct {
    pm_rows out;     // read; may be the activation's `out`
    pm_rows in;      // written; may be the activation's `in`
    pm_fp8_rows fp8; // of `in`
} pm_activation_gradients;

// Query head h takes its keys and values from head h / (heads / key_heads).
typedef struct {
    int64_t heads, key_heads, head_size;
} pm_attention_shape;

// out[t] = softmax(scale q[t] k') v in each head, over the tokens of t's segment up to t itself.
typedef struct {
    pm_attention_shape shape;
    float scale;     // above 0
    pm_rows q, k, v; // of `heads`, `key_heads` and `key_heads` times `head_size` columns
    pm_rows out;     // backward reads it
    float *log_sums; // [tokens, heads]: the logs of the softmax's divisors; NULL if no backward
    // For generation, in forward and with one segment: `k` and `v` begin with the rows of this many
    // earlier tokens, which every query sees.
    int64_t past;
} pm_attention;

typedef struct {
    pm_rows out; // read
    pm_rows q, k, v;
} pm_attention_gradients;

// Softmax cross-entropy of the batch's tokens from `first` on. Without a target, a token's loss,
// hit and gradient are 0, whatever its logits hold. Without `gradient` the logits are fp32 on every
// device: those of published Mambas lie near -60, where bf16's steps are a quarter or a half.
typedef struct {
    int64_t first, tokens, vocabulary;
    pm_rows logits;       // [tokens, vocabulary]; the rest of each pitch is scratch
    bool gradient;        // replace the logits by their gradient,
    float gradient_scale; // times this
    float *losses, *hits; // [tokens]; a hit is 1 where the target is the first largest logit
} pm_loss;

// One AdamW update, as PyTorch's, with the gradients clipped to `clip_norm` (0: not clipped).
// It changes nothing if `*gradient_squares` is not finite.
typedef struct {
    int64_t count; // a multiple of PM_PARAMETER_BLOCK
    pm_halves weights;
    void *momentum, *variance; // fp32, or bf16
    const float *gradients;
    const uint8_t *decays; // for each block: whether weight decay applies
    const double *gradient_squares;
    float rate, beta1, beta2, epsilon, weight_decay, clip_norm;
    int64_t step;        // from 1, for the bias correction
    bool bf16_moments;   // rounded as moments.h says, by these two:
    uint32_t step_key;   // random, and another at every step
    int64_t first_index; // of these parameters among all
} pm_adamw;

typedef enum { PM_DEVICE_MEMORY, PM_PINNED_MEMORY } pm_memory_kind;

// A place in the queue. Only the newest PM_LIVE_MARKS can be waited for or timed.
typedef int64_t pm_mark;
enum { PM_LIVE_MARKS = 1 << 16 };

// Every operator, with the arguments that follow the device. The table, both back ends and the
// profiler expand this list, so a new operator is one line here and one function in each of them.
#define PM_OPERATORS(X)                                                                            \
    X(matmul, const pm_matmul *op)                                                                 \
    /* One product and then the other. A device may fuse two that share `out` or `a`. */           \
    X(matmul_pair, const pm_matmul *first, const pm_matmul *second)                                \
    X(quantize, const pm_quantize *op)                                                             \
    X(quantize_weight, const pm_quantize_weight *op)                                               \
    X(quantize_transposed, const pm_quantize_transposed *op)                                       \
    X(embedding_forward, const pm_embedding *op)                                                   \
    X(embedding_backward, const pm_embedding_gradients *gradients)                                 \
    X(norm_forward, const pm_norm *op)                                                             \
    X(norm_backward, const pm_norm *op, const pm_norm_gradients *gradients)                        \
    X(conv_forward, const pm_conv *op)                                                             \
    X(conv_backward, const pm_conv *op, const pm_conv_gradients *gradients)                        \
    X(softplus, const pm_softplus *op)                                                             \
    X(scan_forward, const pm_scan *op)                                                             \
    X(scan_backward, const pm_scan *op, const pm_scan_gradients *gradients)                        \
    X(ssd_forward, const pm_ssd *op)                                                               \
    X(ssd_backward, const pm_ssd *op, const pm_ssd_gradients *gradients)                           \
    X(gated_norm_forward, const pm_gated_norm *op)                                                 \
    X(gated_norm_backward, const pm_gated_norm *op, const pm_gated_norm_gradients *gradients)      \
    X(part_norm_forward, const pm_part_norm *op)                                                   \
    X(part_norm_backward, const pm_part_norm *op, pm_rows gradient)                                \
    X(activation_forward, const pm_activation *op)                                                 \
    X(activation_backward, const pm_activation *op, const pm_activation_gradients *gradients)      \
    X(attention_forward, const pm_attention *op)                                                   \
    X(attention_backward, const pm_attention *op, const pm_attention_gradients *gradients)         \
    X(loss, const pm_loss *op)                                                                     \
    X(adamw, const pm_adamw *op)                                                                   \
    /* *total += the sum of the values, or of their squares. */                                    \
    X(sum, const float *values, int64_t count, bool squares, double *total)                        \
    /* to = factors * to + terms, element by element. */                                           \
    X(multiply_add, float *to, const float *factors, const float *terms, int64_t count)            \
    /* With no `to.rest`, it only rounds. */                                                       \
    X(split, pm_halves to, const float *from, int64_t count)                                       \
    X(join, const pm_join *op)

typedef struct {
    void (*close)(pm_device *device);

    // Memory is aligned to 256 bytes and not zeroed. Pinned memory is the host's.
    void (*memory)(pm_device *device, size_t *free_bytes, size_t *total_bytes);
    void *(*allocate)(pm_device *device, pm_memory_kind kind, size_t bytes, pm_error *err);
    void (*release)(pm_device *device, pm_memory_kind kind, void *memory); // waits; takes NULL
    // In any direction. Host memory stays untouched until a later mark has been waited for.
    void (*copy)(pm_device *device, void *to, const void *from, size_t bytes);
    void (*zero)(pm_device *device, void *memory, size_t bytes);

    pm_mark (*mark)(pm_device *device);
    bool (*wait)(pm_device *device, pm_mark mark, pm_error *err);
    bool (*is_sound)(pm_device *device, pm_error *err); // so far; it does not wait
    double (*seconds_between)(pm_device *device, pm_mark from, pm_mark to); // both waited for
    void (*phase)(pm_device *device, const char *name); // opens an NVTX range; NULL closes it

    // The operators share `scratch_bytes` of device memory, which the caller provides. `prepare`
    // may be called again, and waits for nothing unless the limits have grown.
    size_t (*scratch_bytes)(const pm_device *device, const pm_limits *limits);
    size_t (*scan_saved_bytes)(const pm_device *device, int64_t tokens, int64_t channels);
    size_t (*ssd_saved_bytes)(const pm_device *device, int64_t tokens, const pm_ssd_shape *shape);
    bool (*prepare)(pm_device *device, const pm_limits *limits, void *scratch, pm_error *err);
    // Copies the batch. The operators below work on the one that was loaded last.
    void (*load_batch)(pm_device *device, const pm_batch *batch);

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is declared
#define PM_ENTRY(name, ...) void (*name)(pm_device * device, __VA_ARGS__);
    PM_OPERATORS(PM_ENTRY)
#undef PM_ENTRY
} pm_kernels;

struct pm_device {
    const pm_kernels *kernels;
    bool is_gpu;
    bool has_fp8;            // without it, no operator may be given FP8 operands
    size_t activation_bytes; // of one element
    int64_t wave_tokens;     // this many fill whole waves of GEMM tiles; 0 on the CPU
    void *cuda_stream;       // on which a GPU's operators run, for NCCL
    char name[96];
};

// The values from `offset` on.
static inline pm_halves pm_halves_at(const pm_device *device, pm_halves all, int64_t offset) {
    const pm_halves part = {(char *)all.rounded + (size_t)offset * device->activation_bytes,
                            all.rest ? all.rest + offset : NULL};
    return part;
}

// Whether the operators take this shape: see the constants at the top, and `groups` divides
// `heads`.
bool pm_ssd_takes(const pm_ssd_shape *shape);

typedef enum { PM_DEVICE_AUTO, PM_DEVICE_CPU, PM_DEVICE_CUDA } pm_device_choice;
extern const char *const pm_device_choices[]; // for --device

// `local_rank` picks among the GPUs, going round if there are fewer. PM_DEVICE_AUTO takes the CPU
// only where there is no GPU, and says so on stderr; a GPU that is there and unusable is an error.
pm_device *pm_device_open(pm_device_choice choice, int local_rank, pm_error *err);
// For a guest in another program, which chooses the GPU and the stream, and owns OpenMP's threads.
pm_device *pm_device_borrow(pm_device_choice choice, void *cuda_stream, pm_error *err);
void pm_device_close(pm_device *device); // takes NULL

// Waits for all that is queued.
bool pm_device_finish(pm_device *device, pm_error *err);

// libpackmamba: one Mamba or Mamba-2 layer, forward and backward, on the caller's memory and
// stream.
//
// The layer is the mixer alone, from in_proj to out_proj, with no norm before it and no residual.
// Nothing crosses from one sequence into the next, and the same call gives the same bits.
//
// The library never exits or prints, and selects no GPU. A call that fails returns false or NULL
// and fills `error`. A layer holds no weights, so one serves all that have its shape, but only one
// thread at a time.
#ifndef PACKMAMBA_H
#define PACKMAMBA_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PACKMAMBA_API __attribute__((visibility("default")))

// Rises when something is added. Nothing is changed or taken away.
#define PACKMAMBA_VERSION 1
PACKMAMBA_API int packmamba_version(void); // of the library that is loaded

enum {
    PACKMAMBA_MOST_TENSORS = 12,
    PACKMAMBA_ALIGNMENT = 16, // of every buffer, in bytes
};

typedef struct {
    bool bad_argument; // rather than a failure of the machine
    char message[1024];
} packmamba_error;

// The convolution has 4 taps.
typedef struct {
    int64_t generation; // 1 for Mamba, 2 for Mamba-2
    int64_t width;      // of x and y
    int64_t channels;   // the inner width, a multiple of 64
    int64_t states;     // 16 in Mamba; 64 or 128 in Mamba-2
    int64_t dt_rank;    // Mamba only. The rest is for Mamba-2 only.
    int64_t head_size;  // a multiple of 16
    int64_t groups;
    double epsilon;           // of the gated norm
    double least_dt, most_dt; // 0 and INFINITY for no limits
} packmamba_shape;

typedef struct packmamba_layer packmamba_layer;

// Activations are fp32. Calls return when they are done, and use OpenMP's threads.
PACKMAMBA_API packmamba_layer *packmamba_open_cpu(const packmamba_shape *shape,
                                                  packmamba_error *error);
// Activations are bf16. The layer belongs to the thread's current GPU, which must be current for
// every call. Calls queue their work on `stream`, a cudaStream_t, but cannot be captured in a
// graph. After a failure of the GPU's, the layer only fails again.
PACKMAMBA_API packmamba_layer *packmamba_open_cuda(const packmamba_shape *shape, void *stream,
                                                   packmamba_error *error);
PACKMAMBA_API void packmamba_close(packmamba_layer *layer); // waits for its stream; takes NULL

typedef struct {
    const char *name; // as in mamba_ssm's state_dict
    int64_t shape[3]; // 0 past the rank
    bool is_matrix;   // it then has the activations' type; any other tensor is fp32
} packmamba_tensor;

// Lists the weights in the order that calls take them, and returns how many there are.
PACKMAMBA_API int packmamba_tensors(const packmamba_layer *layer,
                                    packmamba_tensor each[PACKMAMBA_MOST_TENSORS]);

typedef struct {
    int64_t saved_bytes; // no more than the sum of those for any parts of the tokens
    int64_t inference_scratch_bytes, training_scratch_bytes; // without `saved`, and with it
    int64_t state_floats; // the convolution's last inputs [3, columns], then the scan's state
} packmamba_sizes;

PACKMAMBA_API bool packmamba_sizes_for(const packmamba_layer *layer, int64_t tokens,
                                       packmamba_sizes *sizes, packmamba_error *error);

// All buffers but `offsets` are on the layer's device, dense and row-major. No output overlaps
// another buffer.
typedef struct {
    int64_t tokens, sequences;
    const int64_t *offsets; // [sequences + 1] on the host, from 0 to `tokens`; may repeat
    const void *weights[PACKMAMBA_MOST_TENSORS];
    const void *x;      // [tokens, width] activations
    const float *state; // before the first token; NULL for zeros
    void *saved;        // forward writes it for backward; NULL if none follows
    void *scratch;      // holds nothing between calls
} packmamba_call;

// Writes y [tokens, width], and the state after the last token unless `next_state` is NULL.
PACKMAMBA_API bool packmamba_forward(packmamba_layer *layer, const packmamba_call *call, void *y,
                                     float *next_state, packmamba_error *error);

// Each has the type and the shape of what it is the gradient of, but the weights' are all fp32.
typedef struct {
    const void *y;
    const float *next_state;                // NULL for zeros
    void *x;                                // this and the rest are written, not added to
    float *state;                           // may be NULL
    float *weights[PACKMAMBA_MOST_TENSORS]; // a matrix's may be NULL, which saves its product
} packmamba_gradients;

// `call` is that of the forward pass, but for its scratch. It leaves `saved` as it is.
PACKMAMBA_API bool packmamba_backward(packmamba_layer *layer, const packmamba_call *call,
                                      const packmamba_gradients *gradients, packmamba_error *error);

#ifdef __cplusplus
}
#endif
#endif

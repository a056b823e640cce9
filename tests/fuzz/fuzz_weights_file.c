// Every tensor that the reader of safetensors or of torch.save files accepts can be read whole.
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "train/hub/formats/safetensors.h"
#include "train/hub/formats/torch_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int descriptor = memfd_create("weights", 0);
    if (descriptor < 0 || write(descriptor, data, size) != (ssize_t)size) abort();
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    pm_error err;
    pm_tensor_index index = {0};
    if (!pm_index_safetensors(&index, path, &err)) pm_index_torch_file(&index, path, &err);
    void *stored = malloc(size + 1);
    for (size_t i = 0; i < index.tensor_count; i++)
        if (!pm_tensor_index_read(&index, &index.tensors[i], 0, index.tensors[i].count, stored,
                                  &err))
            abort();
    free(stored);
    pm_tensor_index_free(&index);
    close(descriptor);
    return 0;
}

// Tells one saved model's weights from another's.
#include <stdlib.h>
#include <xxhash.h>

#include "common/memory.h"
#include "train/hub/folder.h"

enum {
    FINGERPRINT_NUMBERS = 2048, // of each tensor
    HASHED_NUMBERS = 1 << 18,   // at a time; both are part of runs' identities
};

static bool add_adapter_fingerprint(const pm_saved_adapter *adapter, uint64_t *fingerprint,
                                    pm_error *err) {
    uint64_t checksum = 0;
    if (!pm_file_checksum(adapter->tensors.files[0].path, &checksum, err)) return false;
    *fingerprint = XXH3_64bits_withSeed(&adapter->config.scale, sizeof adapter->config.scale,
                                        *fingerprint ^ checksum);
    return true;
}

static bool hash_tensor(const pm_tensor_index *index, const pm_stored_tensor *stored,
                        int64_t most_numbers, float *block, uint64_t *hash, pm_error *err) {
    int64_t end = PM_MIN(stored->count, most_numbers);
    for (int64_t first = 0; first < end; first += HASHED_NUMBERS) {
        int64_t count = PM_MIN(end - first, HASHED_NUMBERS);
        if (!pm_tensor_index_read(index, stored, first, count, block, err)) return false;
        *hash = XXH3_64bits_withSeed(block, (size_t)count * pm_number_bytes(stored->type), *hash);
    }
    return true;
}

static bool hash_model(const pm_saved_model *saved, int64_t most_numbers, uint64_t *hash,
                       pm_error *err) {
    float *block = pm_allocate(HASHED_NUMBERS, sizeof *block, err);
    bool ok = block != NULL;
    *hash = (uint64_t)pm_model_parameters(&saved->model);
    for (size_t i = 0; ok && i < saved->manifest.count; i++) {
        const pm_stored_tensor *stored =
            pm_tensor_index_find(&saved->tensors, saved->manifest.tensors[i].name.text);
        ok = hash_tensor(&saved->tensors, stored, most_numbers, block, hash, err);
    }
    for (int i = 0; ok && i < saved->adapter_count; i++)
        ok = add_adapter_fingerprint(&saved->adapters[i], hash, err);
    free(block);
    return ok;
}

bool pm_saved_model_fingerprint(const pm_saved_model *saved, uint64_t *fingerprint, pm_error *err) {
    return hash_model(saved, FINGERPRINT_NUMBERS, fingerprint, err);
}

bool pm_saved_model_checksum(const pm_saved_model *saved, uint64_t *checksum, pm_error *err) {
    return hash_model(saved, INT64_MAX, checksum, err);
}

#include <stdlib.h>

#include "train/hub/formats/pickle.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pm_error err;
    pm_pickle pickle = {0};
    if (pm_pickle_parse((const char *)data, size, &pickle, &err) && !pickle.root) abort();
    pm_pickle_free(&pickle);
    return 0;
}
